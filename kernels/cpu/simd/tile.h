/* The innermost product, shared by linear layers and attention. Each output is one chain of fused
 * multiply-adds in order of depth, so its bits do not depend on the tile that it falls in. */
#pragma once

#include "kernels/cpu/simd/vector.h"

enum { TILE_ROWS = 6, TILE_COLS = TILE_PANELS * LANES };

/* c[row][col] = sum over i of a[row][i] * b[i][col], then + bias[col] + addend[row][col].
 * Columns come in panels of LANES; b's last panel must be readable in full. Strides count floats.
 */
typedef struct {
    int rows, cols, depth;
    const float *a;
    size_t a_row, a_step;
    const float *b;
    size_t b_panel, b_step;
    float *c;
    size_t c_row, c_panel;
    const float *bias, *addend; /* Optional; addend has c's strides and may be c. */
    bool resume;                /* The chains start from c, not from zero. */
    uintptr_t ahead;            /* Dense tiles prefetch from here, */
    size_t ahead_step;          /* advancing this many bytes a step. */
} Tile;

#define UNROLLED _Pragma("GCC unroll 8")

/* rows, panels and dense are constants at each call, so that the sums stay in registers. */
INLINE void tile_of_size(const Tile *t, int rows, int panels, bool dense)
{
    Vec sums[TILE_ROWS][TILE_PANELS];
    UNROLLED
    for (int r = 0; r < rows; r++) {
        UNROLLED
        for (int p = 0; p < panels; p++) {
            const float *c = t->c + r * t->c_row + p * t->c_panel;
            sums[r][p] = !dense && t->resume ? load_some(c, t->cols - p * LANES) : splat(0);
            if (dense) {
                __builtin_prefetch(c, 1);
                __builtin_prefetch(c + LANES - 1, 1);
            }
        }
    }

    const float *a = t->a, *b = t->b;
    const size_t a_row = t->a_row, b_panel = t->b_panel, ahead_step = t->ahead_step;
    const size_t a_step = dense ? 1 : t->a_step, b_step = dense ? LANES : t->b_step;
    uintptr_t ahead = t->ahead;
#pragma GCC unroll 2
    for (int i = t->depth; i > 0; i--, a += a_step, b += b_step) {
        Vec weights[TILE_PANELS];
        UNROLLED
        for (int p = 0; p < panels; p++) {
            weights[p] = load(b + p * b_panel);
            if (dense) // NOLINTNEXTLINE(performance-no-int-to-ptr): may point past the weights.
                __builtin_prefetch((const void *)(ahead + p * b_panel * sizeof(float)), 0, 2);
        }
        ahead += ahead_step;
        UNROLLED
        for (int r = 0; r < rows; r++) {
            Vec input = splat(a[r * a_row]);
            UNROLLED
            for (int p = 0; p < panels; p++)
                sums[r][p] = vfma(input, weights[p], sums[r][p]);
        }
    }

    UNROLLED
    for (int r = 0; r < rows; r++) {
        UNROLLED
        for (int p = 0; p < panels; p++) {
            size_t at = r * t->c_row + p * t->c_panel;
            int remaining = t->cols - p * LANES;
            Vec sum = sums[r][p];
            if (dense && t->bias)
                sum = vadd(sum, load_some(t->bias + (size_t)p * LANES, remaining));
            if (dense && t->addend)
                sum = vadd(sum, load_some(t->addend + at, remaining));
            store_some(t->c + at, sum, remaining);
        }
    }
}

INLINE void tile_of_panels(const Tile *t, int panels, bool dense)
{
    switch (t->rows) {
    case 1: tile_of_size(t, 1, panels, dense); break;
    case 2: tile_of_size(t, 2, panels, dense); break;
    case 3: tile_of_size(t, 3, panels, dense); break;
    case 4: tile_of_size(t, 4, panels, dense); break;
    case 5: tile_of_size(t, 5, panels, dense); break;
    default: tile_of_size(t, TILE_ROWS, panels, dense);
    }
}

/* A tile is TILE_PANELS panels wide or one. */
INLINE int tile_width(int remaining_cols)
{
    return remaining_cols > TILE_COLS - LANES ? TILE_COLS : LANES;
}

INLINE void tile(const Tile *t, bool dense)
{
    if (TILE_PANELS > 1 && t->cols > LANES) {
        tile_of_panels(t, TILE_PANELS, dense);
        return;
    }
    tile_of_panels(t, 1, dense);
}

/* Takes a_step as 1 and b_step as LANES, and does not resume. */
static __attribute__((noinline)) void dense_tile(const Tile *t)
{
    tile(t, true);
}

/* Has no bias, addend or prefetching. */
static __attribute__((noinline)) void strided_tile(const Tile *t)
{
    tile(t, false);
}

/* A strided product of any size, for operands that are in cache. */
static void small_product(const Tile *whole)
{
    Tile t = *whole;
    for (int col = 0; col < whole->cols; col += t.cols) {
        t.cols = MIN(tile_width(whole->cols - col), whole->cols - col);
        t.b = whole->b + col / LANES * t.b_panel;
        for (int row = 0; row < whole->rows; row += TILE_ROWS) {
            t.rows = MIN(TILE_ROWS, whole->rows - row);
            t.a = whole->a + row * t.a_row;
            t.c = whole->c + row * t.c_row + col / LANES * t.c_panel;
            strided_tile(&t);
        }
    }
}
