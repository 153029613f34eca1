/* The innermost product, shared by linear layers and attention. Each output is one chain of fused
 * multiply-adds in order of depth, so its bits do not depend on the tile that it falls in. */
#pragma once

#include "kernels/cpu/simd/cells.h"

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
    Cells a;
    size_t a_row, a_step;
    Cells b;
    size_t b_panel, b_step;
    float *c;
    size_t c_row, c_panel;
    const float *bias, *addend; /* Optional; addend has c's strides and may be c. */
    bool resume;                /* The chains start from c, not from zero. */
    uintptr_t ahead;            /* A streamed tile prefetches from here, */
    size_t ahead_step;          /* advancing this many bytes a step. */
    Lookahead *lookahead;       /* A cached one from here. */
} Tile;

/* Where b lies. All but the first take a_step as 1, and do not resume. */
typedef enum {
    STRIDED,  /* Has no bias, addend or prefetching. */
    STREAMED, /* b comes from memory, and b_step is LANES. */
    CACHED,   /* b is [step][TILE_COLS] words. */
} TileLayout;

typedef enum {
    FLOATS,
    WIDENED, /* b is BF16. */
    PAIRS,   /* So is a, and a step takes two of the depth. An odd one is left out. */
} TileTypes;

/* All are constants at each call, so that the sums stay in registers. */
typedef struct {
    TileLayout layout;
    TileTypes types;
    int rows, panels;
} TileKind;

typedef Vec TileSums[TILE_ROWS][TILE_PANELS];

#ifndef UNROLLED
#define UNROLLED PRAGMA(GCC unroll 8)
#endif
/* Unrolled steps of a wide tile make GCC shuffle its sums between registers. */
#ifndef STEPS_UNROLLED
#define STEPS_UNROLLED PRAGMA(GCC unroll 1)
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

INLINE Vec tile_weights(const Tile *t, size_t step, int panel, TileKind k)
{
    if (k.layout == CACHED)
        return load((float *)t->b.data + step * TILE_COLS + (size_t)panel * LANES);
    size_t stride = k.layout == STRIDED ? t->b_step : k.types == PAIRS ? 2 * LANES : LANES;
    size_t at = step * stride + panel * t->b_panel;
    if (k.layout == STREAMED)
        prefetch(t->ahead + step * t->ahead_step +
                 panel * t->b_panel * (k.types == FLOATS ? 4 : 2));
    if (k.types == FLOATS)
        return load((float *)t->b.data + at);
    const uint16_t *from = (uint16_t *)t->b.data + at;
    return k.types == WIDENED ? load_bf16(from) : load_pairs(from);
}

INLINE Vec tile_input(const Tile *t, size_t step, int row, TileKind k)
{
    size_t start = row * t->a_row;
    if (k.types != PAIRS)
        return splat(((float *)t->a.data)[start + step * (k.layout == STRIDED ? t->a_step : 1)]);
    float pair;
    memcpy(&pair, (uint16_t *)t->a.data + start + 2 * step, sizeof pair);
    return splat(pair);
}

INLINE void tile_step(TileSums sums, const Tile *t, size_t step, TileKind k)
{
    Vec weights[TILE_PANELS];
    UNROLLED
    for (int p = 0; p < k.panels; p++)
        weights[p] = tile_weights(t, step, p, k);
    UNROLLED
    for (int r = 0; r < k.rows; r++) {
        Vec input = tile_input(t, step, r, k);
        UNROLLED
        for (int p = 0; p < k.panels; p++)
            sums[r][p] = k.types == PAIRS ? vdot(input, weights[p], sums[r][p])
                                          : vfma(input, weights[p], sums[r][p]);
    }
}

/* The lanes that a panel fills, or more. */
INLINE int panel_cols(const Tile *t, int panel, TileKind k)
{
    return panel + 1 < k.panels ? LANES : t->cols - panel * LANES;
}

/* Its body has the row in r, and the panel in p. */
#define FOR_EACH_SUM(k) \
    UNROLLED for (int r = 0; r < (k).rows; r++) UNROLLED for (int p = 0; p < (k).panels; p++)

INLINE void add_to_sums(TileSums sums, const Tile *t, TileKind k, const float *from,
                        size_t row_stride, size_t panel_stride)
{
    FOR_EACH_SUM(k) {
        const float *term = from + r * row_stride + p * panel_stride;
        sums[r][p] = vadd(sums[r][p], load_some(term, panel_cols(t, p, k)));
    }
}

INLINE void tile_of_kind(const Tile *t, TileKind k)
{
    TileSums sums;
    bool strided = k.layout == STRIDED;
    FOR_EACH_SUM(k) {
        const float *c = t->c + r * t->c_row + p * t->c_panel;
        sums[r][p] = splat(0);
        if (!strided)
            __builtin_prefetch(c, 1);
        if (!strided && p == k.panels - 1)
            __builtin_prefetch(c + LANES - 1, 1);
    }
    if (strided && t->resume)
        add_to_sums(sums, t, k, t->c, t->c_row, t->c_panel);

    /* Every instruction counts where two threads share a core, so this prefetches seldom. */
    size_t i = 0, steps = (size_t)t->depth / (k.types == PAIRS ? 2 : 1);
    for (; k.layout == CACHED && i + LANES <= steps; i += LANES) {
        look_ahead(t->lookahead);
        STEPS_UNROLLED
        for (size_t j = i; j < i + LANES; j++)
            tile_step(sums, t, j, k);
    }
#pragma GCC unroll 1
    for (; i < steps; i++)
        tile_step(sums, t, i, k);

    if (!strided && t->bias)
        add_to_sums(sums, t, k, t->bias, 0, LANES);
    if (!strided && t->addend)
        add_to_sums(sums, t, k, t->addend, t->c_row, t->c_panel);
    FOR_EACH_SUM(k) {
        store_some(t->c + r * t->c_row + p * t->c_panel, sums[r][p], panel_cols(t, p, k));
    }
}

INLINE void tile_of_panels(const Tile *t, TileLayout layout, TileTypes types, int panels)
{
    switch (t->rows) {
    case 1: tile_of_kind(t, (TileKind){layout, types, 1, panels}); break;
    case 2: tile_of_kind(t, (TileKind){layout, types, 2, panels}); break;
    case 3: tile_of_kind(t, (TileKind){layout, types, 3, panels}); break;
    case 4: tile_of_kind(t, (TileKind){layout, types, 4, panels}); break;
    case 5: tile_of_kind(t, (TileKind){layout, types, 5, panels}); break;
    default: tile_of_kind(t, (TileKind){layout, types, TILE_ROWS, panels});
    }
}

/* A tile is TILE_PANELS panels wide or one. */
INLINE int tile_width(int remaining_cols)
{
    return remaining_cols > TILE_COLS - LANES ? TILE_COLS : LANES;
}

/* The copy tells the compiler that no store changes it. */
#define DEFINE_TILE(name, layout, types)                         \
    static __attribute__((noinline)) void name(const Tile *tile) \
    {                                                            \
        const Tile t = *tile;                                    \
        if (TILE_PANELS > 1 && t.cols > LANES) {                 \
            tile_of_panels(&t, layout, types, TILE_PANELS);      \
            return;                                              \
        }                                                        \
        tile_of_panels(&t, layout, types, 1);                    \
    }

DEFINE_TILE(strided_tile, STRIDED, FLOATS)
DEFINE_TILE(strided_widened_tile, STRIDED, WIDENED)
DEFINE_TILE(streamed_tile, STREAMED, FLOATS)
DEFINE_TILE(streamed_widened_tile, STREAMED, WIDENED)
DEFINE_TILE(streamed_pairs_tile, STREAMED, PAIRS)
DEFINE_TILE(cached_tile, CACHED, FLOATS)
DEFINE_TILE(cached_pairs_tile, CACHED, PAIRS)

/* A strided product of any size, for operands that are in cache. */
static void small_product(const Tile *whole)
{
    Tile t = *whole;
    for (int col = 0; col < whole->cols; col += t.cols) {
        t.cols = MIN(tile_width(whole->cols - col), whole->cols - col);
        t.b = cells_after(whole->b, col / LANES * t.b_panel);
        for (int row = 0; row < whole->rows; row += TILE_ROWS) {
            t.rows = MIN(TILE_ROWS, whole->rows - row);
            t.a = cells_after(whole->a, row * t.a_row);
            t.c = whole->c + row * t.c_row + col / LANES * t.c_panel;
            (t.b.half ? strided_widened_tile : strided_tile)(&t);
        }
    }
}
