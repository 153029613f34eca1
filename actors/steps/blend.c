#include "actors/steps/blend.h"

#include <math.h>

enum { FRACTION_BITS = 62 };

static int64_t rounded_share(uint64_t fraction, int64_t total)
{
    return (int64_t)(((__uint128_t)fraction * (uint64_t)total + (1ULL << (FRACTION_BITS - 1))) >>
                     FRACTION_BITS);
}

static double sum(const double *weights, int first, int end)
{
    double total = 0;
    for (int i = first; i < end; i++)
        total += weights[i];
    return total;
}

static uint64_t fraction_before(const double *weights, int first, int middle, int end)
{
    return (uint64_t)ldexp(sum(weights, first, middle) / sum(weights, first, end), FRACTION_BITS);
}

/* Halves the streams again and again. The first half takes a place whenever its rounded share of
 * the places so far grows, as in Bresenham's line. */
int blend_pick(const double *weights, int n, int64_t place, int64_t *own_place)
{
    int first = 0, end = n;
    while (end - first > 1) {
        int middle = (first + end + 1) / 2;
        uint64_t fraction = fraction_before(weights, first, middle, end);
        int64_t before = rounded_share(fraction, place);
        if (rounded_share(fraction, place + 1) > before) {
            end = middle;
            place = before;
        } else {
            first = middle;
            place -= before;
        }
    }
    *own_place = place;
    return first;
}

int64_t blend_taken(const double *weights, int n, int stream, int64_t places)
{
    for (int first = 0, end = n; end - first > 1;) {
        int middle = (first + end + 1) / 2;
        int64_t before = rounded_share(fraction_before(weights, first, middle, end), places);
        places = stream < middle ? before : places - before;
        *(stream < middle ? &end : &first) = middle;
    }
    return places;
}
