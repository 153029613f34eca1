#include "actors/scheduler/progress.h"

#include <stdlib.h>
#include <string.h>

#include "base/digest.h"
#include "engines/store/layout.h"

static const char FILE_NAME[] = "state.json";

/* A continuation may replace model/ and die before its own checkpoint. */
static bool digest_model(const Config *config, FileDigest *out)
{
    Error absent;
    return file_digest(path_join(config->output, "model/" WEIGHTS_FILE).text, out, &absent) == OK;
}

static json_t *pack_best(const Best *best, const Config *config)
{
    return best->found ? json_pack("{ss sb sf sI}", "metric", config->checkpoint.best.metric,
                                   "lowest", lower_is_better(config), "value", best->value, "step",
                                   (json_int_t)best->step)
                       : NULL;
}

static Best unpack_best(json_t *best, const Config *config)
{
    const char *metric;
    int lowest;
    double value;
    json_int_t step;
    bool counts = json_unpack(best, "{ss sb sF sI}", "metric", &metric, "lowest", &lowest, "value",
                              &value, "step", &step) == 0 &&
                  string_is(metric, config->checkpoint.best.metric) &&
                  lowest == lower_is_better(config);
    return counts ? (Best){true, value, step} : (Best){0};
}

Status progress_write(const Progress *p, const Config *config, const char *checkpoint, Error *err)
{
    FileDigest model;
    json_t *trainers = json_object();
    for (Role role = 0; role < N_ROLES; role++)
        if (p->versions[role] >= 0)
            json_object_set_new(trainers, role_name(role),
                                json_pack("{sI si}", "updates", (json_int_t)p->versions[role],
                                          "skipped_in_a_row", p->skipped_in_a_row[role]));
    /* clang-format off */
    json_t *state = json_pack("{sI sI sI so sf sf so? sb ss? sO?}",
        "step", (json_int_t)p->step,
        "rows", (json_int_t)p->rows,
        "tokens", (json_int_t)p->tokens,
        "trainers", trainers,
        "kl_coef", p->kl_coef,
        "first_kl_coef", p->first_kl_coef,
        "best", pack_best(&p->best, config),
        "reached_kl_stop", p->reached_kl_stop,
        "model_digest", p->models_saved && digest_model(config, &model) ? model.hex : NULL,
        "unevaluated", p->unevaluated);
    /* clang-format on */
    char *text = json_dumps(state, JSON_INDENT(2));
    Status status = text
                        ? file_write(path_join(checkpoint, FILE_NAME).text, text, strlen(text), err)
                        : failure(err, "the KL coefficient is not finite");
    free(text);
    json_decref(state);
    return status;
}

static bool unpack_trainers(Progress *p, json_t *trainers)
{
    for (Role role = 0; role < N_ROLES; role++) {
        json_t *trainer = json_object_get(trainers, role_name(role));
        json_int_t updates = -1;
        if (trainer && json_unpack(trainer, "{sI si}", "updates", &updates, "skipped_in_a_row",
                                   &p->skipped_in_a_row[role]) != 0)
            return false;
        p->versions[role] = updates;
    }
    return p->versions[POLICY] >= 0;
}

static bool unpack(Progress *p, const Config *config, json_t *state)
{
    json_int_t step, rows;
    int reached_kl_stop;
    json_t *trainers, *best, *unevaluated;
    if (json_unpack(state, "{sI sI so sF sF so sb so}", "step", &step, "rows", &rows, "trainers",
                    &trainers, "kl_coef", &p->kl_coef, "first_kl_coef", &p->first_kl_coef, "best",
                    &best, "reached_kl_stop", &reached_kl_stop, "unevaluated", &unevaluated) != 0 ||
        step < 0 || rows < 0 || !unpack_trainers(p, trainers))
        return false;
    p->step = step;
    p->rows = rows;
    p->tokens = json_integer_value(json_object_get(state, "tokens"));
    p->best = unpack_best(best, config);
    p->reached_kl_stop = reached_kl_stop;
    const char *saved = json_member_string(state, "model_digest");
    FileDigest model;
    p->models_saved = saved && digest_model(config, &model) && string_is(saved, model.hex);
    p->unevaluated = json_is_object(unevaluated) ? json_incref(unevaluated) : NULL;
    return true;
}

Status progress_read(Progress *out, const Config *config, const char *checkpoint, Error *err)
{
    Path path = path_join(checkpoint, FILE_NAME);
    json_t *state = json_load_file(path.text, 0, NULL);
    *out = (Progress){0};
    Status status =
        unpack(out, config, state) ? OK : bad_input(err, "%s is not a run's state", path.text);
    json_decref(state);
    return status;
}
