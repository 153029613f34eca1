/* Copies of columns; embedding lookups, and their backward, which adds repeated ids in order. */
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/numbers.cuh"

/* Every row is compared with every other of its launch, so this bounds the cost of one. */
constexpr int ROWS_AT_ONCE = 2048, SCATTER_THREADS = 128;

template <typename Word>
__global__ void move_columns(Word *to, size_t to_stride, const Word *from, size_t from_stride,
                             size_t rows, int count)
{
    auto [row, col] = own_cell<1>(count);
    if (row < rows)
        to[row * to_stride + col] = from[row * from_stride + col];
}

/* Moves words and not numbers, so that any type keeps its bits. */
void cuda_copy_columns(Device *device, Tensor to, int to_first, Tensor from, int from_first,
                       int count)
{
    assert(to.dtype == from.dtype && to.rows == from.rows);
    assert(to_first + count <= to.cols && from_first + count <= from.cols);
    size_t width = dtype_bytes(to.dtype), bytes = count * width;
    size_t to_stride = row_stride(to) * width, from_stride = row_stride(from) * width;
    void *target = tensor_place(to, to.data, to_first * width).data;
    void *source = tensor_place(from, from.data, from_first * width).data;
    size_t offsets = reinterpret_cast<uintptr_t>(target) | reinterpret_cast<uintptr_t>(source) |
                     to_stride | from_stride | bytes;
    auto in_words = [&](auto word) {
        size_t size = sizeof word;
        launch(device, move_columns<decltype(word)>, thread_each(to.rows * (bytes / size)), target,
               to_stride / size, source, from_stride / size, to.rows, bytes / size);
    };
    if (offsets % sizeof(uint4) == 0)
        in_words(uint4{});
    else if (offsets % sizeof(uint32_t) == 0)
        in_words(uint32_t{});
    else
        in_words(uint8_t{});
}

template <typename T, int N>
__global__ void gather_rows(T *y, const T *table, const int32_t *ids, size_t rows, int cols,
                            bool accumulate)
{
    auto [row, col] = own_cell<N>(cols);
    if (row >= rows)
        return;
    T *to = y + row * cols + col;
    int id = ids[row];
    Floats<N> found = id < 0 ? Floats<N>{} : load<N>(table + size_t(id) * cols + col);
    store(to, accumulate ? found + load<N>(to) : found);
}

void cuda_gather(Device *device, Tensor y, Tensor table, Tensor ids, bool accumulate)
{
    with_layout(y.dtype, rows_hold_vectors({y, table}), [&](auto element, auto n) {
        launch(device, gather_rows<decltype(element), decltype(n)::value>, thread_each(y.size / n),
               y.data, table.data, ids.data, y.rows, y.cols, accumulate);
    });
}

/* A block a row. The first row with an id adds up all that have it, so none needs atomics. */
template <typename Table, typename T, int N>
__global__ void scatter_rows(Table *dtable, const T *dy, const int32_t *ids, int rows, int cols)
{
    auto *same = static_cast<uint32_t *>(shared_memory()); /* A bit for each row. */
    int own = int(blockIdx.x), id = ids[own], words = CEIL_DIV(rows, WARP);
    if (id < 0)
        return;
    bool earlier = false;
    for (int word = warp(); word < words; word += int(blockDim.x) / WARP) {
        int row = word * WARP + lane();
        bool equal = row < rows && ids[row] == id;
        earlier = earlier || (equal && row < own);
        uint32_t bits = __ballot_sync(ALL_LANES, equal);
        if (lane() == 0)
            same[word] = bits;
    }
    if (__syncthreads_or(earlier))
        return;
    for (int col = int(threadIdx.x) * N; col < cols; col += int(blockDim.x) * N) {
        Table *to = dtable + size_t(id) * cols + col;
        Floats<N> sum = load<N>(to);
        for (int word = own / WARP; word < words; word++)
            for (uint32_t bits = same[word]; bits; bits &= bits - 1)
                sum = sum + load<N>(dy + size_t(word * WARP + __ffs(int(bits)) - 1) * cols + col);
        store(to, sum);
    }
}

void cuda_gather_backward(Device *device, Tensor dtable, Tensor dy, Tensor ids)
{
    with_layout(dy.dtype, rows_hold_vectors({dtable, dy}), [&](auto element, auto n) {
        using T = decltype(element);
        int threads = MIN(ROUND_UP(dy.cols / n, WARP), SCATTER_THREADS);
        with_type_or_float<T>(dtable.dtype, [&](auto table) {
            for (int first = 0; first < dy.rows; first += ROWS_AT_ONCE) {
                int rows = MIN(ROWS_AT_ONCE, dy.rows - first);
                launch(device, scatter_rows<decltype(table), T, decltype(n)::value>,
                       {size_t(rows), threads, ROWS_AT_ONCE / 8}, dtable.data,
                       tensor_rows(dy, first, rows).data, static_cast<int32_t *>(ids.data) + first,
                       rows, dy.cols);
            }
        });
    });
}
