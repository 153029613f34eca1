#include "actors/scheduler/checkpointer.h"

#include <string.h>

#include "actors/roles/handover.h"
#include "base/log.h"
#include "engines/store/checkpoint.h"

bool checkpoint_is_due(const Checkpointer *c)
{
    const Config *config = c->run->config;
    int every = config->checkpoint.every;
    double seconds = 60 * config->checkpoint.minutes;
    return config->checkpoint.keep && c->run->step > 0 &&
           (c->is_asked_for || (every && c->run->step % every == 0) ||
            (seconds > 0 && clock_seconds() - c->began >= seconds));
}

/* For both even if one fails, so that nobody writes into a folder that is being removed. */
static Status wait_for_trainers(Checkpointer *c, Error *err)
{
    Status status = OK;
    for (Role role = 0; role < N_ROLES; role++) {
        Error later;
        Status own = cluster_wait(c->run->cluster, &c->agendas[role], status ? &later : err);
        status = status ? status : own;
        agenda_release(&c->agendas[role]);
    }
    return status;
}

static Status seal(Checkpointer *c, Error *err)
{
    const Run *run = c->run;
    const char *output = run->config->output;
    TRY(wait_for_trainers(c, err));
    for (Role role = 0; role < N_ROLES; role++)
        TRY(handover_await(path_join(c->partial.text, role_name(role)).text, &c->listings[role],
                           run->config->cluster.stall_timeout, err));
    TRY(inputs_save_chat_template(&run->inputs, run->config,
                                  path_join(c->partial.text, role_name(POLICY)).text, err));
    TRY(run_folder_stamp(c->folder, c->partial.text, err));
    TRY(checkpoint_commit(output, c->step, err));
    checkpoint_prune(output, run->config->checkpoint.keep);
    cluster_note_checkpoint(run->cluster, c->step);
    log_info("saved %s", checkpoint_path(output, c->step).text);
    return OK;
}

static void give_up(Checkpointer *c)
{
    checkpoint_abandon(c->run->config->output, c->step);
    error_prefix(&c->err, "checkpoint-%lld was not saved", (long long)c->step);
    if (!c->is_last && !cluster_must_roll_back(c->run->cluster))
        log_warning("%s", c->err.message);
}

static void *seal_or_give_up(void *checkpointer)
{
    Checkpointer *c = checkpointer;
    if ((c->status = seal(c, &c->err)))
        give_up(c);
    for (Role role = 0; role < N_ROLES; role++)
        text_free(&c->listings[role]);
    return NULL;
}

static Status write_own_files(Checkpointer *c, const Progress *progress, const Lookahead *lookahead,
                              Error *err)
{
    TRY(checkpoint_begin(c->run->config->output, c->step, &c->partial, err));
    TRY(progress_write(progress, c->run->config, c->partial.text, err));
    TRY(kept_state_write(c->kept, c->partial.text, err));
    return lookahead_save(lookahead, c->partial.text, err);
}

void checkpointer_begin(Checkpointer *c, const Progress *progress, const Lookahead *lookahead,
                        bool is_last)
{
    thread_join(&c->thread, INFINITY);
    c->step = progress->step;
    c->is_last = is_last;
    c->is_asked_for = false;
    c->began = clock_seconds();
    if ((c->status = write_own_files(c, progress, lookahead, &c->err))) {
        give_up(c);
        return;
    }
    for (Role role = 0; role < N_ROLES; role++) {
        Message request = {.type = MESSAGE_CHECKPOINT,
                           .version = progress->versions[role],
                           .checkpoint = {c->partial.text, strlen(c->partial.text)}};
        if (request.version < 0)
            continue;
        agenda_add(&c->agendas[role],
                   (Call){role, request, .on_reply = handover_keep, .context = &c->listings[role]});
        cluster_post(c->run->cluster, &c->agendas[role]);
    }
    Error no_thread;
    if (thread_start(&c->thread, seal_or_give_up, c, &no_thread))
        seal_or_give_up(c);
}

Status checkpointer_finish(Checkpointer *c, Error *err)
{
    thread_join(&c->thread, INFINITY);
    Status status = c->status;
    if (status)
        *err = c->err;
    c->status = OK;
    c->is_last = false;
    return status;
}
