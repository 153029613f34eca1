/* The page's figures. Each takes all the runs that are compared. */
#pragma once

#include "actors/telemetry/page/record.h"

/* Reward, KL, reward against KL, loss, length and the like, and where a step's time goes. */
void append_main_figures(Text *out, const Record *runs, int n);
void append_other_figures(Text *out, const Record *runs, int n); /* One for each other metric. */
