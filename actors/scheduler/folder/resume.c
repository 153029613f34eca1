#include "actors/scheduler/folder/resume.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "actors/scheduler/folder/resume_terms.h"
#include "actors/scheduler/folder/step_rows.h"
#include "base/log.h"
#include "base/spelling.h"
#include "engines/store/checkpoint.h"
#include "engines/store/manifest.h"

static const char *const WORDS[] = {"auto", "force", "never"};

typedef struct {
    Terms terms;
    const char *output, *path; /* `path` is NULL unless `resume` is one. */
    bool is_forced;
    ResumePoint *from;
    json_t *record; /* The folder's, and in the end the run's. */
} Decision;

static int64_t newest_by_name(const char *folder)
{
    CheckpointList list = checkpoint_list(folder);
    int64_t step = list.n ? list.steps[0] : -1;
    free(list.steps);
    return step;
}

static bool has_results_after(const char *output, int64_t step)
{
    return step_rows_last(path_join(output, "metrics.jsonl").text) > step ||
           is_folder(path_join(output, "model").text) || newest_by_name(output) >= 0;
}

bool folder_has_results(const char *output)
{
    return has_results_after(output, -1);
}

/* Absolute and free of links, though its last parts may not exist. */
static Path resolve(const char *path)
{
    Path known, real;
    snprintf(known.text, sizeof known.text, "%s%s", path[0] == '/' ? "" : "./", path);
    Path whole = known;
    for (char *slash; !realpath(known.text[0] ? known.text : "/", real.text); *slash = '\0')
        if (!(slash = strrchr(known.text, '/')))
            return whole;
    const char *rest = whole.text + strlen(known.text);
    real = *rest ? path_join(real.text, rest + 1) : real;
    for (size_t n = strlen(real.text); n > 1 && real.text[n - 1] == '/'; n--)
        real.text[n - 1] = '\0';
    return real;
}

bool path_is_inside(const char *path, const char *folder)
{
    return starts_with(path_join(resolve(path).text, "").text,
                       path_join(resolve(folder).text, "").text);
}

static const json_t *fork_of(const json_t *record)
{
    const json_t *fork = json_object_get(record, "fork");
    return json_is_object(fork) ? fork : NULL;
}

/* The parent may be gone by now, or have moved with the working directory. */
static bool is_fork_of(const json_t *record, const char *path)
{
    return string_is(json_member_string(fork_of(record), "checkpoint"), resolve(path).text) ||
           string_is(json_member_string(fork_of(record), "given"), path);
}

static Status refuse_path(const char *path, Error *err)
{
    int64_t newest = newest_by_name(path);
    if (newest >= 0)
        return bad_input(err, "resume: %s is a run folder; name one of its checkpoints, such as %s",
                         path, checkpoint_path(path, newest).text);
    if (access(path, F_OK) == 0)
        return bad_input(err,
                         "resume: %s is no checkpoint; to start from a model's weights, give it as "
                         "policy.model",
                         path);
    if (strchr(path, '/'))
        return bad_input(err, "resume: there is no checkpoint %s", path);
    Suggestion word = {.typed = path};
    for (size_t i = 0; i < LENGTH(WORDS); i++)
        suggestion_offer(&word, WORDS[i]);
    return bad_input(err,
                     "resume must be auto (from the newest checkpoint), force, never or a "
                     "checkpoint's path, not \"%s\"%s%s%s",
                     path, word.nearest[0] ? "; did you mean " : "", word.nearest,
                     word.nearest[0] ? "?" : "");
}

static Status check_fork_source(const Decision *d, const char *path, Error *err)
{
    if (!is_checkpoint(path))
        return refuse_path(path, err);
    if (path_is_inside(path, d->output))
        return bad_input(err,
                         "resume: %s lies in output, and a fork needs a folder of its own; choose "
                         "another output, or pass resume=auto to go on from the newest checkpoint",
                         path);
    if (path_is_inside(d->output, path))
        return bad_input(err, "output: %s lies in the checkpoint; choose another folder",
                         d->output);
    return OK;
}

static Status fork_from(Decision *d, const char *path, Error *err)
{
    ResumePoint *from = d->from;
    *from = (ResumePoint){.checkpoint = resolve(path), .forked = true};
    if (checkpoint_verify(path, &from->step, err))
        return error_wrap(BAD_INPUT, err, "resume: cannot fork from %s", path);
    TRY(terms_compare(&d->terms, path, err));
    TRY(terms_check_length(&d->terms, from, err));
    json_t *record = run_record_create();
    json_object_set_new(record, "changes",
                        json_deep_copy(json_object_get(d->terms.record, "changes")));
    json_object_set_new(record, "fork",
                        json_pack("{so so sI}", "checkpoint",
                                  json_from_string(from->checkpoint.text), "given",
                                  json_from_string(path), "step", (json_int_t)from->step));
    json_decref(d->record);
    d->record = record;
    log_info("forking from %s, after step %lld", path, (long long)from->step);
    terms_accept(&d->terms, from, record, "fork");
    return OK;
}

/* A fork that has no checkpoint of its own yet. */
static Status fork_again(Decision *d, Error *err)
{
    const char *parent = json_member_string(fork_of(d->record), "checkpoint");
    char *path = string_copy(d->path ? d->path : parent);
    Status status = is_checkpoint(path)
                        ? fork_from(d, path, err)
                        : bad_input(err,
                                    "output: %s has no checkpoint of its own, and %s, which it "
                                    "forked from, is gone; pass resume=never to move it aside",
                                    d->output, path);
    free(path);
    return status;
}

static Status check_checkpoint(Decision *d, int64_t step, Error *err)
{
    *d->from = (ResumePoint){checkpoint_path(d->output, step), step};
    TRY(terms_compare(&d->terms, d->from->checkpoint.text, err));
    if (d->path && !is_fork_of(d->terms.record, d->path))
        return bad_input(err, "output: %s holds another run; give the fork a folder of its own",
                         d->output);
    if (!d->is_forced)
        TRY(terms_refuse_changes(&d->terms, d->from, err));
    return terms_check_length(&d->terms, d->from, err);
}

static bool is_small(const char *name)
{
    return string_is(name, RECORD_FILE) || string_is(name, "state.json");
}

/* A refusal comes before the weights are read through, and before a damaged checkpoint is renamed.
 */
static Status find_own_checkpoint(Decision *d, int64_t *step, Error *err)
{
    int64_t newest = newest_by_name(d->output), saved;
    if (newest >= 0 &&
        manifest_verify(checkpoint_path(d->output, newest).text, is_small, &saved, err) == OK &&
        saved == newest)
        TRY(check_checkpoint(d, newest, err));
    TRY(checkpoint_find_newest(d->output, step, err));
    return *step < 0 ? OK : check_checkpoint(d, *step, err);
}

/* Without checkpoints, a saved model is all that a run leaves, however it ended. */
static bool has_finished(const Decision *d)
{
    return !is_file(path_join(d->output, UNFINISHED_FILE).text) ||
           (is_folder(path_join(d->output, "model").text) && !d->terms.before.checkpoint.keep);
}

/* The run left results, and was cut short before its first checkpoint. */
static Status begin_again(Decision *d, Error *err)
{
    if (d->path && !is_fork_of(d->record, d->path))
        return bad_input(err, "output: %s holds another run; give the fork a folder of its own",
                         d->output);
    if (!d->record || terms_compare(&d->terms, d->output, err) || has_finished(d))
        return bad_input(err,
                         "output: %s holds an earlier run, with no checkpoint to resume from; "
                         "pass resume=never to move it aside, or choose another folder%s",
                         d->output,
                         is_folder(path_join(d->output, "model").text)
                             ? ". To train its model on, name this one as policy.model there"
                             : "");
    if (!d->is_forced)
        TRY(terms_refuse_changes(&d->terms, d->from, err));
    if (fork_of(d->record))
        return fork_again(d, err);
    log_info("the run in %s was cut short and has no checkpoint, so it starts again", d->output);
    terms_accept(&d->terms, d->from, d->record, "force");
    return OK;
}

static Status decide(Decision *d, Error *err)
{
    Error ignored; /* A new run has none, and a checkpoint has its own. */
    run_record_read(&d->record, d->output, &ignored);
    if (d->path && !is_fork_of(d->record, d->path))
        TRY(check_fork_source(d, d->path, err));
    int64_t step;
    TRY(find_own_checkpoint(d, &step, err));
    if (step >= 0) {
        json_decref(d->record);
        d->record = json_incref(d->terms.record);
        log_info("resuming from %s", d->from->checkpoint.text);
        terms_accept(&d->terms, d->from, d->record, "force");
        return OK;
    }
    const json_t *fork = fork_of(d->record);
    if (has_results_after(d->output, fork ? json_integer_value(json_object_get(fork, "step")) : -1))
        return begin_again(d, err);
    if (d->path)
        return is_checkpoint(d->path) ? fork_from(d, d->path, err) : refuse_path(d->path, err);
    if (fork && !string_is(d->terms.config->resume, "never"))
        return fork_again(d, err);
    json_decref(d->record);
    d->record = run_record_create();
    return OK;
}

/* config.yaml must repeat the run in another folder, and only continue it in this one. */
static void describe(json_t *record, const Config *planned, const json_t *catalogue)
{
    Config saved = *planned;
    const char *parent = json_member_string(fork_of(record), "checkpoint");
    saved.resume = (char *)(parent ? parent : "auto");
    char *yaml = config_dump(&saved);
    run_record_describe(record, yaml, catalogue);
    free(yaml);
}

Status resume_decide(ResumePoint *from, json_t **record, const Config *planned,
                     const RunInputs *inputs, const json_t *catalogue, Error *err)
{
    Decision d = {.terms = {planned, inputs, catalogue},
                  .output = planned->output,
                  .path = planned->resume,
                  .is_forced = string_is(planned->resume, "force"),
                  .from = from};
    for (size_t i = 0; i < LENGTH(WORDS); i++)
        if (string_is(planned->resume, WORDS[i]))
            d.path = NULL;
    *from = (ResumePoint){0};
    Status status = decide(&d, err);
    terms_release(&d.terms);
    if (status)
        json_decref(d.record);
    else
        describe(*record = d.record, planned, catalogue);
    return status;
}
