/* Dropout, with the residual that usually follows it. */
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/numbers.cuh"

template <typename T, int N>
__global__ void drop_rows(T *y, const T *x, const T *residual, const uint64_t *keys, size_t rows,
                          int cols, float rate, uint32_t site, int first_col)
{
    auto [row, col] = own_cell<N>(cols);
    if (row >= rows)
        return;
    size_t at = row * cols + col;
    DropStream stream = drop_stream(rate > 0 ? keys[row] : 0, site, 0);
    uint32_t threshold = drop_threshold(rate);
    float scale = drop_scale(rate);
    Floats<N> a = load<N>(x + at);
    UNROLL
    for (int i = 0; i < N; i++)
        a.at[i] =
            drop_keeps(stream, uint32_t(first_col + col + i), threshold) ? a.at[i] * scale : 0;
    store(y + at, residual ? a + load<N>(residual + at) : a);
}

void cuda_dropout(Device *device, Tensor y, Tensor x, Tensor residual, Dropout d)
{
    with_layout(y.dtype, rows_hold_vectors({y, x, residual}), [&](auto element, auto n) {
        launch(device, drop_rows<decltype(element), decltype(n)::value>, thread_each(y.size / n),
               y.data, x.data, residual.data, d.keys.data, y.rows, y.cols, d.rate, d.site,
               d.first_col);
    });
}
