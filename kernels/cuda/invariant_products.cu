/* cuBLASLt promises nothing across shapes, and its best algorithm for a large batch is slow for a
 * small one. So a weight's shape has one anchor algorithm, and another serves some row counts only
 * if it gives the anchor's bits on a probe whose every result is nothing but rounding error. */
#include <utility>

#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/numbers.cuh"
#include "kernels/cuda/products.cuh"

constexpr int FEWEST_ROWS = 16, ANCHOR_ROWS = 4096, SUGGESTIONS = 16;
constexpr int PROBE_ROWS = 16, PROBE_OUTPUTS = 256;

enum ProbePart { INPUT, WEIGHT, BIAS, ADDEND };

/* In [-1, 1). */
INLINE float noise(ProbePart part, size_t row, int col)
{
    uint32_t x = (uint32_t(row) * 4 + part + 1) * 0x9E3779B9U + uint32_t(col) * 0x85EBCA6BU;
    x = (x ^ (x >> 16)) * 0x7FEB352DU;
    x = (x ^ (x >> 15)) * 0x846CA68BU;
    return float(int32_t(x ^ (x >> 16))) * 0x1p-31F;
}

/* A sum's second half cancels its first, and the bias cancels its first term. The addend is as
 * small as what rounding leaves, so that the order of the last two additions shows as well. */
INLINE float probe_value(ProbePart part, size_t row, int col, int cols, bool biased)
{
    const float term = 16, bias = 1024, residue = 0x1p-12F;
    int twin = col % (cols / 2);
    if (part == BIAS)
        return bias * noise(BIAS, size_t(col), 0);
    if (part == ADDEND)
        return residue * noise(ADDEND, row, col);
    if (part == INPUT)
        return twin ? term * noise(INPUT, row, twin) : 1;
    if (!twin)
        return col == 0 && biased ? -bias * noise(BIAS, row, 0) : 0;
    return (col == twin ? term : -term) * noise(WEIGHT, row, twin);
}

template <typename T>
__global__ void fill_probe(T *x, size_t rows, int cols, ProbePart part, bool biased)
{
    auto [row, col] = own_cell<1>(cols);
    if (row < rows)
        x[row * cols + col] = narrow<T>(probe_value(part, row, col, cols, biased));
}

/* The same kind of product at another size, with every tensor at the start of the workspace. */
static Product resized(Gpu &gpu, Product p, int rows, int outputs)
{
    auto resize = [&](Tensor &x, int new_rows, int cols) {
        x = tensor_place(tensor_shape(x.dtype, new_rows, cols), gpu.workspace, 0);
    };
    resize(p.out, rows, outputs);
    resize(p.left, rows, p.right.cols);
    resize(p.right, outputs, p.right.cols);
    if (p.addend.size)
        resize(p.addend, rows, outputs);
    if (p.bias.size)
        resize(p.bias, 1, outputs);
    return p;
}

static Product make_probe(Device *device, const Product &like)
{
    Gpu &gpu = gpu_of(device);
    Product probe = resized(gpu, like, PROBE_ROWS, MIN(PROBE_OUTPUTS, like.out.cols));
    size_t used = UNSPLIT_WORKSPACE_BYTES;
    for (Tensor *x : {&probe.out, &probe.left, &probe.right, &probe.bias, &probe.addend}) {
        *x = tensor_place(*x, x->data, used);
        used += ROUND_UP(tensor_bytes(*x), 256);
    }
    if (used > WORKSPACE_BYTES)
        return {};
    with_type(device->dtype, [&](auto element) {
        const Tensor parts[] = {probe.left, probe.right, probe.bias, probe.addend};
        for (ProbePart part : {INPUT, WEIGHT, BIAS, ADDEND})
            launch(device, fill_probe<decltype(element)>, thread_each(parts[part].size),
                   parts[part].data, parts[part].rows, parts[part].cols, part, probe.bias.size > 0);
    });
    return probe;
}

/* Empty if the algorithm cannot run the probe. */
static std::vector<char> bits_of(Device *device, const Product &probe,
                                 const cublasLtMatmulAlgo_t &algorithm)
{
    if (!probe.out.size || try_product(gpu_of(device), probe, algorithm) != CUBLAS_STATUS_SUCCESS)
        return {};
    std::vector<char> bits(tensor_bytes(probe.out));
    cuda_download(device, bits.data(), probe.out);
    return bits;
}

static bool choose(Device *device, const Product &like, RowAlgorithms &chosen)
{
    Gpu &gpu = gpu_of(device);
    auto suggestions = [&](int rows) {
        return suggest_algorithms(gpu, resized(gpu, like, rows, like.out.cols), false, SUGGESTIONS);
    };
    std::vector<cublasLtMatmulAlgo_t> anchors = suggestions(ANCHOR_ROWS);
    if (anchors.empty())
        return false;
    chosen.fill(anchors[0]);
    Product probe = make_probe(device, like);
    std::vector<char> wanted;
    for (size_t i = 0; i < anchors.size() && wanted.empty(); i++) {
        wanted = bits_of(device, probe, anchors[i]);
        if (!wanted.empty())
            chosen.fill(anchors[i]);
    }
    for (size_t i = 0; i < chosen.size() && !wanted.empty(); i++) {
        for (const cublasLtMatmulAlgo_t &candidate : suggestions(FEWEST_ROWS << i)) {
            if (bits_of(device, probe, candidate) == wanted) {
                chosen[i] = candidate;
                break;
            }
        }
    }
    return true;
}

const cublasLtMatmulAlgo_t *invariant_algorithm(Device *device, const Product &p)
{
    Gpu &gpu = gpu_of(device);
    auto &known = gpu.products->forward;
    std::array<int, 5> key = {p.right.rows, p.right.cols, p.out.dtype, p.bias.size > 0,
                              p.addend.size > 0};
    if (!known.count(key)) {
        RowAlgorithms chosen;
        /* The probe runs now, even during a recording. */
        cudaStream_t launches = std::exchange(gpu.launches, gpu.stream);
        bool found = choose(device, p, chosen);
        gpu.launches = launches;
        if (!found)
            return nullptr;
        known[key] = chosen;
    }
    const RowAlgorithms &by_rows = known[key];
    size_t i = 0;
    while (i + 1 < by_rows.size() && FEWEST_ROWS << i < p.out.rows)
        i++;
    return &by_rows[i];
}
