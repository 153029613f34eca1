/* Tiles of head vectors in shared memory, and a warp's products of them: on tensor cores for
 * 16-bit types, and by fused multiply-adds into the same registers for fp32. */
#pragma once

#include "kernels/cuda/numbers.cuh"

/* A warp's matrix of 16 M rows and COLS columns, in the layout of mma's accumulators: element
 * [m][n][e] is at row 16 m + 8 (e / 2) + lane / 4 and column 8 n + 2 (lane % 4) + e % 2. So a lane
 * has a part of 2 M rows, and shares each with three neighbours. */
template <int M, int COLS> struct Fragments {
    float at[M][COLS / 8][4];

    /* Calls visit(i, j, element) for this lane's j-th element of its i-th row. */
    template <typename Visit> INLINE void each(Visit visit)
    {
        UNROLL
        for (int i = 0; i < 2 * M; i++) {
            UNROLL
            for (int j = 0; j < COLS / 4; j++)
                visit(i, j, of(i, j));
        }
    }

    INLINE float &of(int i, int j)
    {
        return at[i / 2][j / 2][i % 2 * 2 + j % 2];
    }
};

constexpr int ROW_LANES = 4;

INLINE int fragment_row(int i)
{
    return 8 * i + lane() / ROW_LANES;
}

INLINE int fragment_col(int j)
{
    return j / 2 * 8 + j % 2 + lane() % ROW_LANES * 2;
}

/* Rows of D elements. Each is padded by 16 bytes, so that eight rows cover all memory banks. */
template <typename T, int D> struct Tile {
    static constexpr int PIECE = 16 / sizeof(T), STRIDE = D + PIECE;
    T *data;

    static constexpr size_t bytes(int rows)
    {
        return size_t(rows) * STRIDE * sizeof(T);
    }

    INLINE T *at(int row, int col = 0) const
    {
        return data + row * STRIDE + col;
    }

    INLINE Tile from(int row) const
    {
        return {at(row)};
    }

    /* The block starts to fill rows from source(row), with zeros past `width`, which must be whole
     * pieces. */
    template <int ROWS, int THREADS, bool UNROLLED = true, typename Source>
    INLINE void fetch_pieces(int width, Source source) const
    {
        constexpr int PIECES = D / PIECE, STEP = THREADS / PIECES;
        static_assert(ROWS % STEP == 0 && THREADS % PIECES == 0);
        int col = int(threadIdx.x % PIECES) * PIECE, first = int(threadIdx.x / PIECES);
#pragma unroll(UNROLLED ? ROWS / STEP : 1)
        for (int row = 0; row < ROWS; row += STEP)
            copy_async(at(first + row, col), source(first + row) + (col < width ? col : 0),
                       col < width);
    }

    /* The same for any width. */
    template <int ROWS, int THREADS, bool UNROLLED = true, typename Source>
    INLINE void fetch(int width, Source source) const
    {
        if (width % PIECE == 0)
            return fetch_pieces<ROWS, THREADS, UNROLLED>(width, source);
#pragma unroll 1
        for (int i = int(threadIdx.x); i < ROWS * D; i += THREADS)
            *at(i / D, i % D) = i % D < width ? source(i / D)[i % D] : narrow<T>(0);
    }

    /* A warp writes the first `rows` of its result to target(row), through its own rows here. */
    template <int M, typename Target>
    INLINE void write_out(Fragments<M, D> &result, int rows, int width, Target target) const
    {
        __syncwarp();
        result.each([&](int i, int j, float value) {
            if (j % 2 == 0)
                store(at(fragment_row(i), fragment_col(j)),
                      Floats<2>{{value, result.of(i, j + 1)}});
        });
        __syncwarp();
        rows = min(rows, 16 * M);
        if (width % PIECE) {
            for (int i = lane(); i < rows * width; i += WARP)
                target(i / width)[i % width] = *at(i / width, i % width);
            return;
        }
        int col = lane() % (D / PIECE) * PIECE;
        for (int row = lane() / (D / PIECE); row < rows && col < width; row += WARP / (D / PIECE))
            *reinterpret_cast<uint4 *>(target(row) + col) =
                *reinterpret_cast<uint4 *>(at(row, col));
    }
};

/* out = a b', of a's first 16 M rows and b's first COLS. */
template <int M, int COLS, typename T, int D>
INLINE Fragments<M, COLS> row_products(Tile<T, D> a, Tile<T, D> b)
{
    Fragments<M, COLS> out = {};
    if constexpr (std::is_same_v<T, float>) {
#pragma unroll 2
        for (int d = 0; d < D; d += 4) {
            out.each([&](int i, int j, float &sum) {
                Floats<4> x = load<4>(a.at(fragment_row(i), d)),
                          y = load<4>(b.at(fragment_col(j), d));
                UNROLL
                for (int k = 0; k < 4; k++)
                    sum = fmaf(x.at[k], y.at[k], sum);
            });
        }
    } else {
        UNROLL
        for (int d = 0; d < D; d += 16) {
            uint32_t left[M][4], right[4];
            UNROLL
            for (int m = 0; m < M; m++)
                load_matrices<false>(left[m], a.at(16 * m + lane() % 16, d + lane() / 16 * 8));
            UNROLL
            for (int n = 0; n < COLS / 8; n += 2) {
                load_matrices<false>(
                    right, b.at(8 * n + lane() % 8 + lane() / 16 * 8, d + lane() / 8 % 2 * 8));
                UNROLL
                for (int m = 0; m < M; m++) {
                    multiply_tiles<T>(out.at[m][n], left[m], right[0], right[1]);
                    multiply_tiles<T>(out.at[m][n + 1], left[m], right[2], right[3]);
                }
            }
        }
    }
    return out;
}

template <int M, int COLS, int D>
INLINE void add_weighted_rows(Fragments<M, D> &out, Fragments<M, COLS> &weights, Tile<float, D> b)
{
    UNROLL
    for (int j = 0; j < COLS / 4; j++) {
#pragma unroll 1
        for (int owner = 0; owner < ROW_LANES; owner++) {
            float weight[2 * M];
            UNROLL
            for (int i = 0; i < 2 * M; i++)
                weight[i] = __shfl_sync(ALL_LANES, weights.of(i, j),
                                        lane() / ROW_LANES * ROW_LANES + owner);
            const float *row = b.at(j / 2 * 8 + j % 2 + owner * 2);
            out.each([&](int i, int k, float &sum) {
                sum = fmaf(weight[i], row[fragment_col(k)], sum);
            });
        }
    }
}

/* out += weights b, of b's first COLS rows. The weights are rounded to T. */
template <int M, int COLS, typename T, int D>
INLINE void add_weighted_rows(Fragments<M, D> &out, Fragments<M, COLS> &weights, Tile<T, D> b)
{
    UNROLL
    for (int k = 0; k < COLS; k += 16) {
        uint32_t left[M][4], right[4];
        UNROLL
        for (int m = 0; m < M; m++) {
            UNROLL
            for (int e = 0; e < 4; e++) {
                const float *pair = &weights.at[m][k / 8 + e / 2][e % 2 * 2];
                left[m][e] = narrow_pair<T>(pair[0], pair[1]);
            }
        }
        UNROLL
        for (int n = 0; n < D / 8; n += 2) {
            load_matrices<true>(right, b.at(k + lane() % 16, 8 * n + lane() / 16 * 8));
            UNROLL
            for (int m = 0; m < M; m++) {
                multiply_tiles<T>(out.at[m][n], left[m], right[0], right[1]);
                multiply_tiles<T>(out.at[m][n + 1], left[m], right[2], right[3]);
            }
        }
    }
}
