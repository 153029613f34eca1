#include "actors/cluster/starters.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "actors/cluster/slurm.h"
#include "actors/roles/convene.h"
#include "kernels/modules.h"
#include "protocol/endpoint.h"

const char *starter_name(Starter starter)
{
    return starter == START_BY_SRUN ? "srun" : "mpiexec";
}

bool role_is_on_gpus(const Plan *plan, Role role)
{
    return plan->actors[role].has_model &&
           role_placement(&plan->config, role)->device == DEVICE_CUDA;
}

Starter starter_of(const Plan *plan, Role role)
{
    Launcher launcher = plan->config.cluster.launcher;
    if (launcher == LAUNCHER_SLURM)
        return START_BY_SRUN;
    if (launcher == LAUNCHER_EXTERNAL && plan->purpose == FOR_TRAINING)
        return START_BY_HAND;
    return plan_ranks(plan, role) > 1 && !role_is_on_gpus(plan, role) ? START_BY_MPIEXEC
                                                                      : START_DIRECTLY;
}

static bool find_program(const char *name, Path *out)
{
    snprintf(out->text, sizeof out->text, "%s", name);
    if (strchr(name, '/'))
        return access(name, X_OK) == 0;
    char *folders = string_copy(getenv("PATH") ? getenv("PATH") : "/usr/bin:/bin"), *rest;
    bool found = false;
    for (char *folder = strtok_r(folders, ":", &rest); folder && !found;
         folder = strtok_r(NULL, ":", &rest)) {
        *out = path_join(folder, name);
        found = is_file(out->text) && access(out->text, X_OK) == 0;
    }
    free(folders);
    return found;
}

/* Ranks that the user starts may have libraries that this host lacks. */
static Status find_for_ranks(Starters *s, const Plan *plan, Role role, Error *err)
{
    Starter starter = starter_of(plan, role);
    const Collectives *collectives;
    if (starter == START_BY_HAND) {
        if (!role_is_on_gpus(plan, role) && mpi_launch_find(&s->mpi, err))
            s->mpi = NULL;
        return OK;
    }
    TRY(convene_find(&collectives, role_is_on_gpus(plan, role), err));
    if (role_is_on_gpus(plan, role))
        return OK;
    TRY(mpi_launch_find(&s->mpi, err));
    if (starter == START_BY_MPIEXEC && !find_program(s->mpi->mpiexec, &s->mpiexec))
        return bad_input(err, "%s, which starts the ranks of %s, is not found; install it",
                         s->mpi->mpiexec, s->mpi->version);
    return OK;
}

static Status find_allocation(Starters *s, const Plan *plan, Error *err)
{
    Path scontrol;
    TRY(slurm_check_allocation(err));
    if (!find_program("srun", &s->srun) || !find_program("scontrol", &scontrol))
        return bad_input(err, "cluster.launcher: slurm needs srun and scontrol in PATH");
    TRY(slurm_list_nodes(scontrol.text, &s->nodes, err));
    if (s->nodes.n < plan_nodes(plan))
        return bad_input(err, "the plan is for %d nodes, and the allocation lists %d",
                         plan_nodes(plan), s->nodes.n);
    return OK;
}

Status starters_find(Starters *out, const Plan *plan, Error *err)
{
    *out = (Starters){0};
    if (plan->config.cluster.launcher == LAUNCHER_SLURM)
        TRY(find_allocation(out, plan, err));
    for (Role role = 0; role < N_ROLES; role++) {
        int ranks = plan->actors[role].runs ? plan_ranks(plan, role) : 1;
        if (ranks > 1 && find_for_ranks(out, plan, role, err))
            return error_wrap(BAD_INPUT, err, "%s.parallel has %d ranks", role_name(role), ranks);
    }
    return OK;
}

void starters_free(Starters *s)
{
    string_list_free(&s->nodes);
}

bool starters_leave_host(const Starters *s)
{
    for (int i = 0; i < s->nodes.n; i++)
        if (!string_is(s->nodes.items[i], this_host().text))
            return true;
    return false;
}

const char *starters_mpiexec_name(const Starters *s)
{
    Path usual, usual_real, own_real;
    bool is_usual =
        !s->mpi ||
        (find_program("mpiexec", &usual) && realpath(usual.text, usual_real.text) &&
         realpath(s->mpi->mpiexec, own_real.text) && string_is(usual_real.text, own_real.text));
    return is_usual ? "mpiexec" : s->mpi->mpiexec;
}

/* Takes the string. */
static void add(StringList *list, char *string)
{
    list->items = alloc_resized(list->items, (size_t)list->n + 2, sizeof(char *));
    list->items[list->n++] = string;
    list->items[list->n] = NULL;
}

static void add_option(Command *c, const char *name, const char *value)
{
    if (value)
        add(&c->words, string_format("%s=%s", name, value));
}

static void add_unless_set(Command *c, const char *setting)
{
    char *name = string_format("%.*s", (int)strcspn(setting, "="), setting);
    if (!getenv(name))
        add(&c->environment, string_copy(setting));
    free(name);
}

static void add_mpiexec(Command *c, const Starters *s, const StartOrder *order)
{
    c->program = s->mpiexec.text;
    add(&c->words, string_copy(s->mpiexec.text));
    add(&c->words, string_copy("-n"));
    add(&c->words, string_format("%d", order->n_ranks));
    for (const char *const *setting = s->mpi->environment; *setting; setting++)
        add_unless_set(c, *setting);
}

static void add_srun(Command *c, const Starters *s, const StartOrder *order)
{
    c->program = s->srun.text;
    add(&c->words, string_copy("srun"));
    for (const char *const *option = SRUN_OPTIONS; *option; option++)
        add(&c->words, string_copy(*option));
    Text nodes = {0};
    for (int rank = 0; rank < order->n_ranks; rank++)
        text_appendf(&nodes, "%s%s", rank ? "," : "", s->nodes.items[order->nodes[rank]]);
    add_option(c, "--nodelist", nodes.data);
    text_free(&nodes);
    add(&c->words, string_format("--ntasks=%d", order->n_ranks));
    add_option(c, "--job-name", role_name(order->role));
    if (order->n_ranks == 1 || order->on_gpus)
        add_option(c, "--mpi", "none");
    else if (!getenv("SLURM_MPI_TYPE"))
        add_option(c, "--mpi", s->mpi->srun_plugin);
}

/* If the file has been replaced since, this host can still run the old one. */
static char *own_program(void)
{
    char *path = realpath(program_path(), NULL);
    if (path)
        return path;
    return string_is(program_path(), "/proc/self/exe")
               ? string_format("/proc/%d/exe", (int)getpid())
               : string_copy(program_path());
}

Command starters_command(const Starters *s, const StartOrder *order, int rank)
{
    Command c = {.program = program_path()};
    for (char **setting = environ; *setting; setting++)
        if (order->starter == START_DIRECTLY ||
            !slurm_would_mislead(*setting, order->starter == START_BY_SRUN))
            add(&c.environment, string_copy(*setting));
    /* OpenMP's idle threads spin for milliseconds by default, on the cores that the next actor, or
     * their own descheduled partner, needs. These bound that in GCC's and LLVM's runtime. */
    add_unless_set(&c, "GOMP_SPINCOUNT=4000");
    add_unless_set(&c, "KMP_BLOCKTIME=1");
    if (order->starter == START_BY_MPIEXEC)
        add_mpiexec(&c, s, order);
    else if (order->starter == START_BY_SRUN)
        add_srun(&c, s, order);
    add(&c.words, order->starter == START_DIRECTLY ? string_copy("troupe") : own_program());
    add(&c.words, string_copy("actor"));
    add(&c.words, string_copy(role_name(order->role)));
    add_option(&c, "--join", order->local_address);
    add(&c.words, string_format("--launch=%" PRIu64, order->launch));
    if (order->starter == START_DIRECTLY)
        add(&c.words, string_format("--rank=%d", rank));
    else
        add_option(&c, "--logs", order->logs);
    if (order->starter == START_BY_SRUN && order->address) {
        add_option(&c, "--run-host", this_host().text);
        add_option(&c, "--run-address", order->address);
        add_option(&c, "--key-file", order->key_file);
    }
    return c;
}

void command_free(Command *command)
{
    string_list_free(&command->words);
    string_list_free(&command->environment);
}
