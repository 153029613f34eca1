/* Interleaves several streams by weight, with no state and no chance. */
#pragma once

#include <stdint.h>

/* Which of the n streams has this place of the blend; *own_place is the place in that stream. At
 * any length, each has had its share but for rounding: none at all when all shares are whole. */
int blend_pick(const double *weights, int n, int64_t place, int64_t *own_place);
/* How many of the first places are that stream's. */
int64_t blend_taken(const double *weights, int n, int stream, int64_t places);
