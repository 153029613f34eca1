/* An item of the key `devices`: "NODE:GPU" or "NODE:FIRST-LAST", where "0:" may be left out. */
#pragma once

#include "actors/config/config.h"

/* False for all but a single GPU of node 0, or "auto", which is no GPU at all. */
bool gpu_range_parse(const char *text, GpuRange *out);
