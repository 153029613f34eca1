#include "actors/scheduler/rollout_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "actors/telemetry/sample_json.h"
#include "base/memory.h"

/* Those that collecting fills. */
static const char *const COLUMN_NAMES[N_COLUMNS] = {[SAMPLER_LOGPROB] = "logprobs",
                                                    [REFERENCE_LOGPROB] = "reference_logprobs",
                                                    [ENTROPY] = "entropies"};

static json_t *from_float(float value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static float to_float(const json_t *value)
{
    return json_is_number(value) ? (float)json_number_value(value) : NAN;
}

static json_t *from_floats(const Floats *floats)
{
    json_t *list = json_array();
    for (int i = 0; i < floats->n; i++)
        json_array_append_new(list, from_float(floats->at[i]));
    return list;
}

static Floats to_floats(const json_t *list)
{
    int n = (int)json_array_size(list);
    Floats floats = {n ? NEW(float, n) : NULL, n};
    for (int i = 0; i < n; i++)
        floats.at[i] = to_float(json_array_get(list, (size_t)i));
    return floats;
}

static Tokens to_tokens(const json_t *list)
{
    Tokens tokens = {0};
    for (size_t i = 0; i < json_array_size(list); i++)
        tokens_push(&tokens, (int32_t)json_integer_value(json_array_get(list, i)));
    return tokens;
}

static Text to_text(const json_t *string)
{
    return json_is_string(string) ? text_from(json_string_value(string), json_string_length(string))
                                  : (Text){0};
}

static json_t *from_sample(const Sample *s)
{
    /* clang-format off */
    json_t *line = json_pack("{sI so so so so so sb sb sb so so}",
        "id", (json_int_t)s->id,
        "prompt", json_from_text(&s->prompt_text),
        "response", json_from_text(&s->response),
        "label", s->label.data ? json_from_text(&s->label) : json_null(),
        "prompt_ids", json_from_tokens(&s->prompt),
        "response_ids", json_from_tokens(&s->reply),
        "greedy", s->greedy,
        "truncated", s->truncated,
        "left_out", s->left_out,
        "reward", from_float(s->score),
        "rewards", from_floats(&s->score_parts));
    /* clang-format on */
    for (Column column = 0; column < N_COLUMNS; column++)
        if (COLUMN_NAMES[column] && s->columns[column].n)
            json_object_set_new(line, COLUMN_NAMES[column], from_floats(&s->columns[column]));
    return line;
}

/* False if the line is no sample. */
static bool add_sample(Rollout *rollout, const json_t *line)
{
    bool greedy = json_is_true(json_object_get(line, "greedy"));
    Sample *s = batch_add(greedy ? &rollout->baselines : &rollout->batch);
    *s = (Sample){.id = json_integer_value(json_object_get(line, "id")),
                  .version = rollout->version,
                  .prompt = to_tokens(json_object_get(line, "prompt_ids")),
                  .reply = to_tokens(json_object_get(line, "response_ids")),
                  .prompt_text = to_text(json_object_get(line, "prompt")),
                  .response = to_text(json_object_get(line, "response")),
                  .label = to_text(json_object_get(line, "label")),
                  .greedy = greedy,
                  .truncated = json_is_true(json_object_get(line, "truncated")),
                  .score = to_float(json_object_get(line, "reward")),
                  .score_parts = to_floats(json_object_get(line, "rewards")),
                  .left_out = json_is_true(json_object_get(line, "left_out"))};
    bool fits = true;
    for (Column column = 0; column < N_COLUMNS; column++) {
        if (COLUMN_NAMES[column])
            s->columns[column] = to_floats(json_object_get(line, COLUMN_NAMES[column]));
        fits &= !s->columns[column].n || s->columns[column].n == s->reply.n;
    }
    return fits && s->prompt.n && s->columns[SAMPLER_LOGPROB].n;
}

static json_t *row_list(const Rollout *rollout)
{
    return json_from_tokens(&(Tokens){.ids = rollout->indices, .n = rollout->n_rows});
}

static bool write_line(FILE *file, json_t *line)
{
    bool written = json_write_line(file, line);
    json_decref(line);
    return written;
}

Status rollout_file_write(const char *path, const Rollout *rollout, const json_t *metrics,
                          Error *err)
{
    FILE *file = fopen(path, "we");
    bool written =
        file && write_line(file, json_pack("{sI sI si so sO}", "step", (json_int_t)rollout->step,
                                           "weights_version", (json_int_t)rollout->version,
                                           "staleness", rollout->staleness, "rows",
                                           row_list(rollout), "metrics", metrics));
    const Batch *batches[] = {&rollout->batch, &rollout->baselines};
    for (size_t k = 0; k < LENGTH(batches); k++)
        for (int i = 0; i < batches[k]->n && written; i++)
            written = write_line(file, from_sample(&batches[k]->samples[i]));
    if ((file && fclose(file) != 0) || !written)
        return failure(err, "cannot write %s: %s", path, strerror(errno));
    return OK;
}

static json_t *read_line(FILE *file)
{
    return json_loadf(file, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL);
}

static bool read_samples(FILE *file, Rollout *rollout)
{
    bool whole = true;
    for (json_t *line; whole && (line = read_line(file)); json_decref(line))
        whole = add_sample(rollout, line);
    return whole && feof(file) && rollout->batch.n && rollout->batch.n % rollout->n_rows == 0 &&
           (!rollout->baselines.n || rollout->baselines.n == rollout->n_rows);
}

Status rollout_file_read(const char *path, Rollout *rollout, json_t *metrics, bool *has_those_rows,
                         Error *err)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return bad_input(err, "cannot read %s: %s", path, strerror(errno));
    json_t *head = read_line(file), *wanted = row_list(rollout), *rows, *saved_metrics;
    json_int_t version;
    bool is_sound = json_unpack(head, "{sI si so so}", "weights_version", &version, "staleness",
                                &rollout->staleness, "rows", &rows, "metrics", &saved_metrics) == 0;
    if ((*has_those_rows = is_sound && json_equal(rows, wanted))) {
        rollout->version = version;
        json_object_update(metrics, saved_metrics);
        is_sound = read_samples(file, rollout);
    }
    json_decref(wanted);
    json_decref(head);
    fclose(file);
    return is_sound ? OK : bad_input(err, "%s is not a rollout", path);
}
