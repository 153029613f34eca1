/* The key `devices`. Each item is "NODE:GPU" or "NODE:FIRST-LAST", where "0:" may be left out. */
#pragma once

#include "actors/config/config.h"

bool gpu_range_append(GpuRange *gpus, int card); /* False if the list is full. */
/* Adds item `index` of the key. False for a bad one, and for "auto" beside a GPU. */
bool gpu_range_parse(const char *text, int index, GpuRange *gpus);
void gpu_range_format(const GpuRange *gpus, Text *out); /* As a YAML list. */
