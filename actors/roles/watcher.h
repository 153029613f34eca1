/* mpiexec and srun answer a rank's death by killing the others, and do not tell the scheduler which
 * it was. So each rank runs as the child of a watcher, which tells that before they learn of it. */
#pragma once

#include "protocol/transport.h"

/* Call it before any thread starts. Returns only in the child, which is to connect as `self`. The
 * last two are as run_connect takes them. */
Status watcher_fork(PeerId self, const char *target, const char *key_file, Error *err);
