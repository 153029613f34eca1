#include "engines/data/holdout.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"

Status holdout_parse(Holdout *out, const char *text, uint64_t seed, Error *err)
{
    *out = (Holdout){.key = random_key(seed, STREAM_DATA_SPLIT, 0)};
    if (!text)
        return OK;
    const char *at = text;
    for (int i = 0; i < N_SHARES && *at; i++) {
        char *end;
        double size = strtod(at + (i > 0), &end);
        if ((i > 0 && !strchr(",/", *at)) || end == at + (i > 0) || !(size >= 0 && size <= 1e9))
            break;
        out->sizes[i] = (uint64_t)llround(size * 1e6);
        at = end + strspn(end, " ");
    }
    bool holds_nothing_out = strpbrk(text, ",/") && !out->sizes[SHARE_TEST]; /* As "100,0,0". */
    if (*at || !out->sizes[SHARE_TRAIN] || (!out->sizes[SHARE_EVAL] && !holds_nothing_out))
        return bad_input(err,
                         "data.split must give the shares to train on, to evaluate on and to leave "
                         "out, as in \"98,2,0\", with the first two above 0, not \"%.100s\"",
                         text);
    return OK;
}

/* Cuts the rows into runs of about whole/part, and picks one row of each at random. */
static bool is_picked(uint64_t key, uint64_t part, uint64_t whole, uint64_t row, uint64_t *run)
{
    if (part == 0)
        return false;
    *run = (uint64_t)((__uint128_t)row * part / whole);
    uint64_t start = (uint64_t)CEIL_DIV((__uint128_t)*run * whole, part);
    uint64_t end = (uint64_t)CEIL_DIV((__uint128_t)(*run + 1) * whole, part);
    return row == start + random_bits(key, *run) % (end - start);
}

DataShare holdout_share(const Holdout *holdout, int64_t row)
{
    const uint64_t *sizes = holdout->sizes;
    uint64_t held = sizes[SHARE_EVAL] + sizes[SHARE_TEST], run;
    if (!is_picked(random_bits(holdout->key, 0), held, sizes[SHARE_TRAIN] + held, (uint64_t)row,
                   &run))
        return SHARE_TRAIN;
    return is_picked(random_bits(holdout->key, 1), sizes[SHARE_TEST], held, run, &run) ? SHARE_TEST
                                                                                       : SHARE_EVAL;
}
