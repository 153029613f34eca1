/* What mpiexec or srun has told this process about its place. */
#pragma once

#include "protocol/message.h"

/* Sets rank, ranks and, where the starter names its job, launch. Leaves them if there is none. */
Status rank_variables_read(Hello *hello, Error *err);
