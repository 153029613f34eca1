/* The innermost product, shared by linear layers and attention. Each output is one chain of fused
 * multiply-adds in order of depth, so its bits do not depend on the tile that it falls in. */
#pragma once

#include "kernels/cpu/simd/vector.h"

enum { TILE_ROWS = 6, TILE_COLS = TILE_PANELS * LANES, LINE_BYTES = 64 };

/* Runs of memory that tiles bring into the second-level cache, a little at a time. */
typedef struct {
    uintptr_t start;
    size_t done, run_bytes, stride;
    int runs;
} Lookahead;

/* c[row][col] = sum over i of a[row][i] * b[i][col], then + bias[col] + addend[row][col].
 * Columns come in panels of LANES; b's last panel must be readable in full. Strides count elements.
 */
typedef struct {
    int rows, cols, depth;
    const float *a;
    size_t a_row, a_step;
    union {
        const float *b;
        const uint16_t *b_bf16;
    };
    size_t b_panel, b_step;
    float *c;
    size_t c_row, c_panel;
    const float *bias, *addend; /* Optional; addend has c's strides and may be c. */
    bool resume;                /* The chains start from c, not from zero. */
    uintptr_t ahead;            /* A streamed tile prefetches from here, */
    size_t ahead_step;          /* advancing this many bytes a step. */
    Lookahead *lookahead;       /* A cached one from here. */
} Tile;

/* All but the first take a_step as 1, and do not resume. */
typedef enum {
    STRIDED,       /* Has no bias, addend or prefetching. */
    STREAMED,      /* b comes from memory, and b_step is LANES. */
    STREAMED_BF16, /* The same with b_bf16. */
    CACHED,        /* b is [depth][TILE_COLS]. */
} TileKind;

typedef Vec TileSums[TILE_ROWS][TILE_PANELS];

#define UNROLLED _Pragma("GCC unroll 8")
/* Unrolled steps of a wide tile make GCC shuffle its sums between registers. */
#if TILE_PANELS == 1
#define UNROLLED_IF_NARROW _Pragma("GCC unroll 4")
#else
#define UNROLLED_IF_NARROW _Pragma("GCC unroll 1")
#endif

/* By number, since the address may lie past the tensor. */
INLINE void prefetch(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
}

INLINE void look_ahead(Lookahead *l)
{
    if (!l->runs)
        return;
    UNROLLED
    for (int line = 0; line < TILE_PANELS; line++)
        prefetch(l->start + l->done + (size_t)line * LINE_BYTES);
    l->done += TILE_PANELS * LINE_BYTES;
    if (l->done >= l->run_bytes)
        *l = (Lookahead){l->start + l->stride, 0, l->run_bytes, l->stride, l->runs - 1};
}

/* Adds step i of the depth. */
INLINE void tile_step(TileSums sums, const Tile *t, size_t i, int rows, int panels, TileKind kind)
{
    Vec weights[TILE_PANELS];
    UNROLLED
    for (int p = 0; p < panels; p++) {
        size_t at = kind == CACHED ? i * TILE_COLS + (size_t)p * LANES
                                   : i * (kind == STRIDED ? t->b_step : LANES) + p * t->b_panel;
        weights[p] = kind == STREAMED_BF16 ? load_bf16(t->b_bf16 + at) : load(t->b + at);
        if (kind == STREAMED || kind == STREAMED_BF16)
            prefetch(t->ahead + i * t->ahead_step + p * t->b_panel * (kind == STREAMED ? 4 : 2));
    }
    UNROLLED
    for (int r = 0; r < rows; r++) {
        Vec input = splat(t->a[r * t->a_row + i * (kind == STRIDED ? t->a_step : 1)]);
        UNROLLED
        for (int p = 0; p < panels; p++)
            sums[r][p] = vfma(input, weights[p], sums[r][p]);
    }
}

/* rows, panels and kind are constants at each call, so that the sums stay in registers. */
INLINE void tile_of_size(const Tile *t, int rows, int panels, TileKind kind)
{
    TileSums sums;
    UNROLLED
    for (int r = 0; r < rows; r++) {
        UNROLLED
        for (int p = 0; p < panels; p++) {
            const float *c = t->c + r * t->c_row + p * t->c_panel;
            sums[r][p] =
                kind == STRIDED && t->resume ? load_some(c, t->cols - p * LANES) : splat(0);
            if (kind != STRIDED) {
                __builtin_prefetch(c, 1);
                if (p == panels - 1)
                    __builtin_prefetch(c + LANES - 1, 1);
            }
        }
    }

    /* Every instruction counts where two threads share a core, so this prefetches seldom. */
    size_t i = 0, depth = (size_t)t->depth;
    for (; kind == CACHED && i + LANES <= depth; i += LANES) {
        look_ahead(t->lookahead);
        UNROLLED_IF_NARROW
        for (size_t j = i; j < i + LANES; j++)
            tile_step(sums, t, j, rows, panels, kind);
    }
#pragma GCC unroll 2
    for (; i < depth; i++)
        tile_step(sums, t, i, rows, panels, kind);

    UNROLLED
    for (int r = 0; r < rows; r++) {
        UNROLLED
        for (int p = 0; p < panels; p++) {
            size_t at = r * t->c_row + p * t->c_panel;
            int remaining = p + 1 < panels ? LANES : t->cols - p * LANES;
            Vec sum = sums[r][p];
            if (kind != STRIDED && t->bias)
                sum = vadd(sum, load_some(t->bias + (size_t)p * LANES, remaining));
            if (kind != STRIDED && t->addend)
                sum = vadd(sum, load_some(t->addend + at, remaining));
            store_some(t->c + at, sum, remaining);
        }
    }
}

INLINE void tile_of_panels(const Tile *t, int panels, TileKind kind)
{
    switch (t->rows) {
    case 1: tile_of_size(t, 1, panels, kind); break;
    case 2: tile_of_size(t, 2, panels, kind); break;
    case 3: tile_of_size(t, 3, panels, kind); break;
    case 4: tile_of_size(t, 4, panels, kind); break;
    case 5: tile_of_size(t, 5, panels, kind); break;
    default: tile_of_size(t, TILE_ROWS, panels, kind);
    }
}

/* A tile is TILE_PANELS panels wide or one. */
INLINE int tile_width(int remaining_cols)
{
    return remaining_cols > TILE_COLS - LANES ? TILE_COLS : LANES;
}

/* The copy tells the compiler that no store changes it. */
#define DEFINE_TILE(name, kind)                                  \
    static __attribute__((noinline)) void name(const Tile *tile) \
    {                                                            \
        const Tile t = *tile;                                    \
        if (TILE_PANELS > 1 && t.cols > LANES)                   \
            tile_of_panels(&t, TILE_PANELS, kind);               \
        else                                                     \
            tile_of_panels(&t, 1, kind);                         \
    }

DEFINE_TILE(strided_tile, STRIDED)
DEFINE_TILE(streamed_tile, STREAMED)
DEFINE_TILE(streamed_bf16_tile, STREAMED_BF16)
DEFINE_TILE(cached_tile, CACHED)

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
