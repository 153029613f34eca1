/* Readings of this host, the run's processes and the GPUs, under the names that W&B charts. */
#pragma once

#include "base/json.h"

typedef struct System System;

System *system_open(const char *folder); /* The disk is the one that holds `folder`. */
void system_close(System *system);       /* Accepts NULL. */
/* What cannot be read is left out. Rates are since the last call. The caller owns the result. */
json_t *system_read(System *system);
