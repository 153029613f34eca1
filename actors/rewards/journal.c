#include "actors/rewards/journal.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "actors/rewards/answer.h"
#include "base/digest.h"
#include "base/log.h"
#include "base/memory.h"

enum { VERSION = 1 };
static const char FORMAT[] = "troupe-scores";

struct Journal {
    char *path;
    FILE *file;
    json_t *earlier; /* By the text of their keys. */
    int error;
};

static char *key_text(const JournalKey *key)
{
    return string_format("%" PRId64 " %d %s %d %s", key->step, key->evaluating, key->source,
                         key->sample, key->digest);
}

static bool remember(Journal *j, json_t *line, int64_t first_step)
{
    json_int_t step;
    int evaluating;
    const char *digest;
    JournalKey key = {0};
    if (json_unpack(line, "{sI sb ss si ss}", "step", &step, "eval", &evaluating, "source",
                    &key.source, "sample", &key.sample, "digest", &digest) != 0 ||
        isnan(answer_score(line)) == !answer_error(line))
        return false;
    key.step = step;
    key.evaluating = evaluating;
    snprintf(key.digest, sizeof key.digest, "%s", digest);
    char *name = key_text(&key);
    if (step >= first_step)
        json_object_set(j->earlier, name, line);
    free(name);
    return true;
}

static bool is_our_header(const json_t *line)
{
    return string_is(json_member_string(line, "format"), FORMAT) &&
           json_integer_value(json_object_get(line, "version")) == VERSION;
}

/* Counts the bytes of whole lines: a crash may have cut the last. */
static Status read_earlier(Journal *j, int64_t first_step, off_t *whole, Error *err)
{
    Status status = OK;
    char *bytes = NULL;
    size_t capacity = 0, damaged = 0;
    ssize_t n;
    while (!status && (n = getline(&bytes, &capacity, j->file)) > 0 && bytes[n - 1] == '\n') {
        json_t *line = json_loadb(bytes, (size_t)n, 0, NULL);
        if (*whole)
            damaged += !remember(j, line, first_step);
        else if (!is_our_header(line))
            status = bad_input(err, "%s is not a score journal of version %d; move it away",
                               j->path, VERSION);
        json_decref(line);
        *whole += n;
    }
    free(bytes);
    if (damaged)
        log_warning("%s has %zu damaged lines; those samples will be scored again", j->path,
                    damaged);
    return status;
}

static void write_line(Journal *j, json_t *line)
{
    flockfile(j->file);
    if (!json_write_line(j->file, line) || fflush(j->file) != 0)
        j->error = errno;
    funlockfile(j->file);
    json_decref(line);
}

static Status open_file(Journal *j, int64_t first_step, Error *err)
{
    off_t whole = 0;
    if ((j->file = fopen(j->path, "a+e")))
        TRY(read_earlier(j, first_step, &whole, err));
    if (!j->file || ferror(j->file) || ftruncate(fileno(j->file), whole) != 0 ||
        fseeko(j->file, 0, SEEK_END) != 0)
        return failure(err, "cannot write %s: %s", j->path, strerror(errno));
    if (!whole)
        write_line(j, json_pack("{ss si}", "format", FORMAT, "version", VERSION));
    return OK;
}

Status journal_open(Journal **out, const char *path, int64_t first_step, Error *err)
{
    Journal *j = NEW(Journal, 1);
    *j = (Journal){string_copy(path), .earlier = json_object()};
    Status status = open_file(j, first_step, err);
    if (status)
        journal_close(j);
    else
        *out = j;
    return status;
}

void journal_close(Journal *j)
{
    if (!j)
        return;
    if (j->file)
        fclose(j->file);
    json_decref(j->earlier);
    free(j->path);
    free(j);
}

static uint64_t mix(uint64_t hash, const char *string)
{
    return XXH3_64bits_withSeed(string, string ? strlen(string) : 0, hash);
}

uint64_t journal_fingerprint(const RewardSource *s)
{
    const char *settings[] = {PROTOCOL_NAMES[s->protocol],
                              s->served_model,
                              s->template,
                              s->body,
                              s->pointer,
                              s->pattern,
                              s->label,
                              s->python};
    uint64_t hash = 0;
    for (size_t i = 0; i < LENGTH(settings); i++)
        hash = mix(hash, settings[i]);
    const StringList *places = s->urls.n ? &s->urls : &s->command;
    for (int i = 0; i < places->n; i++)
        hash = mix(hash, places->items[i]);
    char *path = reward_code_path(s);
    FileDigest code;
    Error ignored; /* The worker says what is wrong with the file. */
    if (path && file_digest(path, &code, &ignored) == OK)
        hash = mix(hash, code.hex);
    free(path);
    return hash;
}

void journal_digest(JournalKey *key, uint64_t fingerprint, const json_t *question)
{
    /* The rest follows from these, or, as the run's length does, may change in a resumed run. */
    json_t *asked = json_pack("[OOOO]", json_object_get(question, "query"),
                              json_object_get(question, "messages"),
                              json_object_get(question, "label"), json_object_get(question, "row"));
    char *dump = json_dumps(asked, JSON_COMPACT | JSON_SORT_KEYS);
    XXH128_hash_t hash = XXH3_128bits_withSeed(dump, strlen(dump), fingerprint);
    snprintf(key->digest, sizeof key->digest, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    free(dump);
    json_decref(asked);
}

json_t *journal_find(Journal *j, const JournalKey *key)
{
    char *name = key_text(key);
    json_t *answer = json_incref(json_object_get(j->earlier, name));
    free(name);
    return answer;
}

void journal_record(Journal *j, const JournalKey *key, const json_t *answer)
{
    json_t *line =
        json_pack("{sI sb ss si ss}", "step", (json_int_t)key->step, "eval", key->evaluating,
                  "source", key->source, "sample", key->sample, "digest", key->digest);
    json_object_update(line, (json_t *)answer);
    write_line(j, line);
}

Status journal_commit(Journal *j, Error *err)
{
    if (!j->error && fdatasync(fileno(j->file)) != 0 && errno != EINVAL)
        j->error = errno;
    return j->error ? failure(err, "cannot write %s: %s", j->path, strerror(j->error)) : OK;
}
