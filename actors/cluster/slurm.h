/* The Slurm allocation that the scheduler runs in. */
#pragma once

#include "base/text.h"

/* Of every step, whose --nodelist then names a node for each rank. Ends with NULL. */
extern const char *const SRUN_OPTIONS[];

Status slurm_check_allocation(Error *err);
/* Free *out even after a failure. */
Status slurm_list_nodes(const char *scontrol, StringList *out, Error *err);
/* Whether this NAME=VALUE of the scheduler's would make srun, or else mpiexec, place ranks
 * otherwise than it is told. */
bool slurm_would_mislead(const char *setting, bool for_srun);
