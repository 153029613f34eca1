#include "actors/cluster/slurm.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"

enum { SCONTROL_SECONDS = 60 };

/* The plan, not Slurm, divides a node: every step sees all that the job has there. */
const char *const SRUN_OPTIONS[] = {"--overlap",
                                    "--whole",
                                    "--overcommit",
                                    "--distribution=arbitrary",
                                    "--cpu-bind=none",
                                    "--kill-on-bad-exit=1",
                                    "--export=ALL",
                                    "--input=none",
                                    NULL};

Status slurm_check_allocation(Error *err)
{
    if (getenv("SLURM_JOB_ID") && getenv("SLURM_JOB_NODELIST"))
        return OK;
    return bad_input(err,
                     "cluster.launcher: slurm places actors inside an allocation, and this is "
                     "none; start the run with sbatch or salloc, or set cluster.launcher=local");
}

static bool read_all(int file, Text *out)
{
    char piece[4096];
    for (;;) {
        int ready = poll(&(struct pollfd){file, POLLIN, 0}, 1, SCONTROL_SECONDS * 1000);
        ssize_t n = ready > 0 ? read(file, piece, sizeof piece) : -1;
        if (n > 0)
            text_append(out, piece, (size_t)n);
        else if (n == 0 || ready == 0 || errno != EINTR)
            return n == 0;
    }
}

static bool capture(const char *const *words, Text *out)
{
    int ends[2], wait_status = 0;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    pid_t child;
    bool started = posix_spawn(&child, words[0], &actions, NULL, (char **)words, environ) == 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    bool is_whole = started && read_all(ends[0], out);
    close(ends[0]);
    if (started && !is_whole)
        kill(child, SIGKILL);
    while (started && waitpid(child, &wait_status, 0) < 0 && errno == EINTR)
        ;
    return is_whole && wait_status == 0;
}

Status slurm_list_nodes(const char *scontrol, StringList *out, Error *err)
{
    const char *words[] = {scontrol, "show", "hostnames", NULL}; /* Of SLURM_JOB_NODELIST. */
    Text names = text_from("", 0);
    bool listed = capture(words, &names);
    char *rest;
    for (char *name = strtok_r(names.data, "\n", &rest); name; name = strtok_r(NULL, "\n", &rest)) {
        out->items = alloc_resized(out->items, (size_t)out->n + 1, sizeof(char *));
        out->items[out->n++] = string_copy(name);
    }
    text_free(&names);
    return listed && out->n
               ? OK
               : bad_input(err, "`scontrol show hostnames` cannot list the allocation's nodes");
}

bool slurm_would_mislead(const char *setting, bool for_srun)
{
    /* srun takes the job's shape as the default for a step's, and refuses what goes against
     * SRUN_OPTIONS. A job submitted from inside another can have two kinds of SLURM_MEM_PER_. */
    static const char *const shapes[] = {
        "SLURM_NTASKS",     "SLURM_NPROCS=",        "SLURM_NNODES=",       "SLURM_JOB_NUM_NODES=",
        "SLURM_CPU_BIND",   "SLURM_CPUS_PER_",      "SRUN_CPUS_PER_TASK=", "SLURM_TRES_PER_TASK=",
        "SLURM_GPU_BIND=",  "SLURM_GPUS_PER_TASK=", "SLURM_DISTRIBUTION=", "SLURM_HOSTFILE=",
        "SLURM_TRES_BIND=", "SLURM_GPUS=",          "SLURM_MEM_PER_",      "SLURM_HINT=",
        "SLURM_EXACT=",     "SLURM_EXCLUSIVE="};
    if (starts_with(setting, "PMI_") || starts_with(setting, "OMPI_COMM_WORLD_"))
        return true; /* The scheduler's own place in some job. */
    if (!for_srun)   /* It would spread them over the allocation. */
        return starts_with(setting, "SLURM_");
    for (size_t i = 0; i < LENGTH(shapes); i++)
        if (starts_with(setting, shapes[i]))
            return true;
    return false;
}
