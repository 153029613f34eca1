#include "actors/roles/rank_variables.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"

/* An mpiexec inside an allocation passes Slurm's variables on, so its own come first. A batch
 * script has SLURM_PROCID too, but is no step. */
static const struct {
    const char *rank, *size, *job[2];
} STARTERS[] = {
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
    {"PMI_RANK", "PMI_SIZE", {"PMI_JOBID", "PMI_KVSNAME"}},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
};

static bool read_count(const char *variable, int *out)
{
    const char *text = getenv(variable);
    char *end;
    long count = text ? strtol(text, &end, 10) : -1;
    *out = (int)MIN(count, INT32_MAX);
    return count >= 0 && end != text && !*end;
}

static uint64_t mix_in(uint64_t digest, const char *text)
{
    for (; text && *text; text++)
        digest = random_bits(digest, (unsigned char)*text);
    return text ? random_bits(digest, 0) : digest;
}

Status rank_variables_read(Hello *hello, Error *err)
{
    for (size_t i = 0; i < LENGTH(STARTERS); i++) {
        const char *rank = STARTERS[i].rank, *size = STARTERS[i].size;
        if (!getenv(rank) || !getenv(size))
            continue;
        if (!read_count(rank, &hello->rank) || !read_count(size, &hello->ranks) ||
            hello->rank >= hello->ranks)
            return bad_input(err, "%s and %s name no rank of a job; unset them, or pass --rank",
                             rank, size);
        hello->launch = mix_in(mix_in(0, getenv(STARTERS[i].job[0])), getenv(STARTERS[i].job[1]));
        break;
    }
    return OK;
}
