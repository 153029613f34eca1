#include "actors/scheduler/folder/catalogue.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "actors/roles/role.h"
#include "base/digest.h"
#include "base/log.h"
#include "engines/data/corpus/prefixes.h"
#include "engines/store/layout.h"

enum { MAX_READERS = 8, BYTES_PER_READER = 64 << 20 };
static const double ANNOUNCED_BYTES = 4e9;

typedef struct {
    char *path;
    json_t *entry; /* Shared by the places that hold the file, and filled in last. */
    FileDigest digest;
} Wanted;

typedef struct {
    json_t *places;
    json_t *entries; /* By device and inode. */
    Wanted *files;
    size_t n_files, capacity;
    int64_t bytes;
} Builder;

/* Returns its "files". */
static json_t *add_place(Builder *b, const char *place, const char *folder)
{
    Path real;
    json_t *files = json_object();
    json_t *path = json_from_string(realpath(folder, real.text) ? real.text : folder);
    json_object_set_new(b->places, place, json_pack("{so so}", "folder", path, "files", files));
    return files;
}

/* False if there is no such file. */
static bool add_file(Builder *b, json_t *files, const char *folder, const char *name)
{
    Path path = path_join(folder, name);
    struct stat info;
    if (stat(path.text, &info) != 0 || !S_ISREG(info.st_mode))
        return false;
    char *identity = string_format("%ju %ju", (uintmax_t)info.st_dev, (uintmax_t)info.st_ino);
    json_t *entry = json_object_get(b->entries, identity), *key = json_from_string(name);
    if (!entry) {
        json_object_set_new(b->entries, identity, entry = json_object());
        RESERVE(b->files, b->capacity, b->n_files + 1);
        b->files[b->n_files++] = (Wanted){string_copy(path.text), entry};
        b->bytes += info.st_size;
    }
    json_object_set(files, json_string_value(key), entry);
    json_decref(key);
    free(identity);
    return true;
}

static void add_tokenizer(Builder *b, json_t *files, const char *folder)
{
    static const char *const names[] = {"tokenizer_config.json", "special_tokens_map.json",
                                        "added_tokens.json", "chat_template.jinja",
                                        "additional_chat_templates/tool_use.jinja"};
    if (!add_file(b, files, folder, "tokenizer.json") && !add_file(b, files, folder, "vocab.txt") &&
        !(add_file(b, files, folder, "vocab.json") && add_file(b, files, folder, "merges.txt")))
        return;
    for (size_t i = 0; i < LENGTH(names); i++)
        add_file(b, files, folder, names[i]);
}

static Status add_whole_model(Builder *b, const char *place, const char *folder, Init init,
                              Error *err)
{
    json_t *files = add_place(b, place, folder), *shards, *tensors;
    add_file(b, files, folder, "config.json");
    add_file(b, files, folder, "generation_config.json");
    add_tokenizer(b, files, folder);
    if (init == INIT_RANDOM || add_file(b, files, folder, WEIGHTS_FILE) ||
        !add_file(b, files, folder, WEIGHTS_INDEX))
        return OK; /* Whoever loads the model says what it lacks. */
    TRY(layout_read_index(folder, &shards, err));
    const char *shard;
    json_object_foreach(shards, shard, tensors) add_file(b, files, folder, shard);
    json_decref(shards);
    return OK;
}

static json_t *add_adapter(Builder *b, const char *place, const char *folder)
{
    json_t *files = add_place(b, place, folder);
    add_file(b, files, folder, ADAPTER_CONFIG);
    add_file(b, files, folder, ADAPTER_WEIGHTS);
    return files;
}

static Status add_model(Builder *b, Role role, const char *index, const ModelSource *source,
                        const char *folder, Error *err)
{
    char place[64];
    Path other;
    if (source->adapter) {
        snprintf(place, sizeof place, "%s.lora.adapter%s", role_name(role), index);
        TRY(adapter_locate(source->adapter, &other, err));
        add_adapter(b, place, other.text);
    }
    snprintf(place, sizeof place, "%s.model%s", role_name(role), index);
    if (!layout_is_adapter(folder))
        return add_whole_model(b, place, folder, source->init, err);
    json_t *files = add_adapter(b, place, folder);
    add_tokenizer(b, files, folder);
    add_file(b, files, folder, "config.json"); /* A tokenizer may take its EOS from there. */
    TRY(model_base_folder(folder, &other, err));
    snprintf(place, sizeof place, "%s.model%s.base", role_name(role), index);
    return add_whole_model(b, place, other.text, source->init, err);
}

static Status add_models(Builder *b, const RunInputs *in, const Config *config, Error *err)
{
    static const Role roles[] = {POLICY, REFERENCE, CRITIC};
    for (size_t i = 0; i < LENGTH(roles); i++)
        if (in->folders[roles[i]].text[0])
            TRY(add_model(b, roles[i], "", role_model(config, roles[i]), in->folders[roles[i]].text,
                          err));
    for (int i = 0; i < in->n_reward_models; i++) {
        const RewardModel *model = &in->reward_models[i];
        char index[16];
        snprintf(index, sizeof index, ".%d", model->source);
        TRY(add_model(b, REWARD, index, &reward_source(&config->reward, model->source)->model,
                      model->folder.text, err));
    }
    return OK;
}

/* The place's folder is the deepest that holds them all. */
static void add_paths(Builder *b, const char *place, char *const *paths, int n)
{
    size_t shared = strlen(paths[0]);
    for (int i = 0; i < n; i++)
        while (shared && (paths[0][shared - 1] != '/' || strncmp(paths[0], paths[i], shared) != 0))
            shared--;
    Text folder = shared ? text_from(paths[0], shared) : text_from(".", 1);
    json_t *files = add_place(b, place, folder.data);
    for (int i = 0; i < n; i++)
        add_file(b, files, folder.data, paths[i] + shared);
    text_free(&folder);
}

static void hash_field(XXH3_state_t *state, const void *bytes, uint64_t length)
{
    XXH3_128bits_update(state, &length, sizeof length);
    XXH3_128bits_update(state, bytes, length);
}

static void hash_row(XXH3_state_t *state, const Row *row)
{
    const Text *texts[] = {&row->prompt, &row->conversation, &row->label, &row->extra};
    const Tokens *lists[] = {&row->prompt_ids, &row->chosen, &row->rejected, &row->trained};
    for (size_t i = 0; i < LENGTH(texts); i++)
        hash_field(state, texts[i]->data, texts[i]->length);
    for (size_t i = 0; i < LENGTH(lists); i++)
        hash_field(state, lists[i]->ids, (size_t)lists[i]->n * sizeof *lists[i]->ids);
    hash_field(state, &row->margin, sizeof row->margin);
}

static Status add_rows(Builder *b, const char *place, const Dataset *data, const DataPart *part,
                       Error *err)
{
    XXH3_state_t *state = XXH3_createState();
    XXH3_128bits_reset(state);
    Status status = OK;
    for (int i = 0; i < part->n && status == OK; i++) {
        Row row;
        status = dataset_get(data, part->first + i, &row, err);
        hash_row(state, &row);
        row_free(&row);
    }
    XXH128_hash_t hash = XXH3_128bits_digest(state);
    XXH3_freeState(state);
    char hex[33];
    snprintf(hex, sizeof hex, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    add_place(b, place, ".");
    json_object_update_new(json_object_get(b->places, place),
                           json_pack("{so s{si ss}}", "name", json_from_string(part->name), "rows",
                                     "count", part->n, "digest", hex));
    return status;
}

static bool has_pipe(const DataPart *part)
{
    struct stat info;
    for (int i = 0; i < part->files.n; i++)
        if (string_is(part->files.items[i], "-") || stat(part->files.items[i], &info) != 0 ||
            !S_ISREG(info.st_mode))
            return true;
    return false;
}

static Status add_data(Builder *b, const Dataset *data, const DataSources *sources, bool is_cut,
                       Error *err)
{
    for (int i = 0; i < data->n_parts; i++) {
        const DataPart *part = &data->parts[i];
        char place[64];
        snprintf(place, sizeof place, "%s.%d", sources->key, i);
        bool is_limited = is_cut || (!data->maker.state && part->n == sources->items[i].max_rows);
        if (is_limited || has_pipe(part))
            TRY(add_rows(b, place, data, part, err));
        else
            add_paths(b, place, part->files.items, part->files.n);
    }
    return OK;
}

static void add_reward_code(Builder *b, const RewardSource *source, int index)
{
    char place[64], *path = reward_code_path(source);
    snprintf(place, sizeof place, "reward.%s.%d", source->python ? "python" : "command", index);
    if (path)
        add_paths(b, place, &path, 1);
    free(path);
}

static Status hash_files(Builder *b, Error *err)
{
    if ((double)b->bytes > ANNOUNCED_BYTES)
        log_info("taking the checksums of %.0f GB of models and data", (double)b->bytes / 1e9);
    int readers = (int)MIN(1 + b->bytes / BYTES_PER_READER, MAX_READERS);
    Status status = OK;
#pragma omp parallel for schedule(dynamic) num_threads(readers) if (readers > 1)
    for (size_t i = 0; i < b->n_files; i++) {
        Error own;
        if (data_file_digest(b->files[i].path, &b->files[i].digest, &own) == OK)
            continue;
#pragma omp critical
        status = bad_input(err, "%s", own.message);
    }
    for (const Wanted *file = b->files; file < b->files + b->n_files; file++) {
        json_object_set_new(file->entry, "bytes", json_integer(file->digest.bytes));
        json_object_set_new(file->entry, "digest", json_string(file->digest.hex));
    }
    return status;
}

static Status fill(Builder *b, const RunInputs *in, const Config *config, Error *err)
{
    const DataConfig *data = &config->data;
    TRY(add_models(b, in, config, err));
    TRY(add_data(b, &in->train, &data->train, false, err));
    TRY(add_data(b, &in->eval, &data->eval, data->split || in->eval.n == config->eval.max_rows,
                 err));
    TRY(add_data(b, &in->lm, &data->lm, false, err));
    if (data->format.chat_template)
        add_paths(b, "data.chat_template", &data->format.chat_template, 1);
    for (int i = 0; i < reward_count(&config->reward); i++)
        add_reward_code(b, reward_source(&config->reward, i), i);
    return hash_files(b, err);
}

Status catalogue_create(json_t **out, const RunInputs *inputs, const Config *config, Error *err)
{
    Builder b = {json_object(), json_object()};
    Status status = fill(&b, inputs, config, err);
    for (size_t i = 0; i < b.n_files; i++)
        free(b.files[i].path);
    free(b.files);
    json_decref(b.entries);
    if (status)
        json_decref(b.places);
    *out = status ? NULL : b.places;
    return status;
}
