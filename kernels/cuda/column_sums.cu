/* Sums over rows, for the gradients of biases and gains. */
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/numbers.cuh"

constexpr size_t MOST_PARTS = 1024, FEWEST_PART_ROWS = 16;
constexpr int FINISH_COLS = 8;

/* Leaves room for two sets of parts. */
int column_sum_parts(size_t rows, int cols)
{
    size_t fit = WORKSPACE_BYTES / (2 * sizeof(float) * size_t(cols));
    assert(fit > 0);
    return int(MIN(CEIL_DIV(rows, FEWEST_PART_ROWS), MIN(MOST_PARTS, fit)));
}

/* A block takes FINISH_COLS columns, and its threads share out the parts. */
static __global__ void add_up_parts(float *to, const float *parts, int n_parts, int cols,
                                    bool accumulate)
{
    auto *sums = static_cast<float *>(shared_memory());
    int thread = int(threadIdx.x), col = int(blockIdx.x) * FINISH_COLS + thread % FINISH_COLS;
    float sum = 0;
    if (col < cols) {
#pragma unroll 8
        for (int part = thread / FINISH_COLS; part < n_parts; part += BLOCK / FINISH_COLS)
            sum += parts[size_t(part) * cols + col];
    }
    sums[thread] = sum;
    __syncthreads();
    if (thread >= FINISH_COLS || col >= cols)
        return;
    for (int other = thread + FINISH_COLS; other < BLOCK; other += FINISH_COLS)
        sum += sums[other];
    to[col] = accumulate ? to[col] + sum : sum;
}

void finish_column_sums(Device *device, Gradient to, const float *parts, int n_parts)
{
    int cols = to.tensor.cols;
    if (to.tensor.data)
        launch(device, add_up_parts,
               {size_t(CEIL_DIV(cols, FINISH_COLS)), BLOCK, BLOCK * sizeof(float)}, to.tensor.data,
               parts, n_parts, cols, to.accumulate);
}

template <typename T, int N>
__global__ void sum_parts(float *parts, const T *x, int rows, int cols, int stride, int n_parts)
{
    auto [part, col] = own_cell<N>(cols);
    if (part >= size_t(n_parts))
        return;
    Floats<N> sum = {};
    size_t each = CEIL_DIV(rows, n_parts), end = MIN(size_t(rows), (part + 1) * each);
#pragma unroll 4
    for (size_t row = part * each; row < end; row++)
        sum = sum + load<N>(x + row * stride + col);
    store(parts + part * cols + col, sum);
}

void sum_columns(Device *device, Gradient to, Tensor x)
{
    auto *parts = static_cast<float *>(gpu_of(device).workspace);
    int n_parts = column_sum_parts(size_t(x.rows), x.cols);
    with_layout(x.dtype, rows_hold_vectors({x, to.tensor}), [&](auto element, auto n) {
        launch(device, sum_parts<decltype(element), decltype(n)::value>,
               thread_each(size_t(n_parts) * size_t(x.cols / n)), parts, x.data, x.rows, x.cols,
               row_stride(x), n_parts);
    });
    finish_column_sums(device, to, parts, n_parts);
}
