/* Like the real library, this one favours other algorithms as a batch shrinks, and some of them sum
 * in another order. Attributes give away split-K, but not the sliced and vector kernels. */
#include <vector>

#include "tests/emulator/cublas_descriptors.h"
#include "tests/emulator/faults.h"
#include "tests/emulator/machine.h"
#include "tests/emulator/regions.h"
#include "tests/emulator/stream.h"

using namespace emulator;

enum Method { NO_METHOD, VECTOR, SPLIT_K, SLICED, SMALL_TILES, LARGE_TILES, METHODS };

struct Algorithm {
    uint64_t method, alignment; /* In bytes, of every address, stride and column. */
    uint64_t input, output;     /* Types. */
};

constexpr size_t SPLITS = 3, SLICE = 8, WIDEST_LOAD = 16, WORKSPACE_ALIGNMENT = 256;

/* Best first. */
static std::vector<Method> rank_methods(size_t cols)
{
    if (cols <= 4)
        return {VECTOR, SPLIT_K, SLICED, SMALL_TILES, LARGE_TILES};
    if (cols <= 16)
        return {SPLIT_K, SLICED, SMALL_TILES, LARGE_TILES};
    if (cols <= 64)
        return {SLICED, SMALL_TILES, SPLIT_K, LARGE_TILES};
    return {LARGE_TILES, SMALL_TILES, SLICED};
}

static Order order_of(uint64_t method, size_t depth)
{
    switch (method) {
    case VECTOR: return {4, 1};
    case SPLIT_K: return {SPLITS, (depth + SPLITS - 1) / SPLITS};
    case SLICED: return {2, SLICE};
    default: return {1, depth};
    }
}

static size_t workspace_of(const Algorithm &algorithm, const Product &p)
{
    return algorithm.method == SPLIT_K ? SPLITS * p.d.rows * p.d.cols * sizeof(float) : 0;
}

static size_t alignment_of(size_t bytes)
{
    bytes |= WIDEST_LOAD;
    return bytes & -bytes;
}

static size_t alignment_of(const Product &p)
{
    size_t bytes = 0;
    for (const Layout &layout : {p.a, p.b, p.c, p.d})
        bytes |= (layout.stride | layout.rows) * layout.element_bytes();
    return alignment_of(bytes);
}

static cublasStatus_t describe(Product &p, cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                               const Layout *a, const Layout *b, const Layout *c, const Layout *d)
{
    if (!handle || handle->gpu != current_gpu())
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (!operation || !a || !b || !c || !d)
        return CUBLAS_STATUS_INVALID_VALUE;
    p = {*a,
         *b,
         *c,
         *d,
         operation->transpose_a == CUBLAS_OP_T,
         operation->transpose_b == CUBLAS_OP_T};
    for (const Layout *layout : {a, b, c, d})
        if (!layout->rows || !layout->cols || layout->stride < layout->rows ||
            (layout->stride | layout->cols) > INT32_MAX)
            return CUBLAS_STATUS_INVALID_VALUE;
    if ((p.transpose_a ? a->cols : a->rows) != d->rows || c->rows != d->rows ||
        (p.transpose_b ? b->rows : b->cols) != d->cols || c->cols != d->cols ||
        (p.transpose_b ? b->cols : b->rows) != p.depth())
        return CUBLAS_STATUS_INVALID_VALUE;
    if (a->type != b->type || c->type != d->type || (d->type != a->type && d->type != CUDA_R_32F))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    return CUBLAS_STATUS_SUCCESS;
}

static bool supports(const Algorithm &algorithm, const Product &p)
{
    return algorithm.method > NO_METHOD && algorithm.method < METHODS &&
           algorithm.input == p.a.type && algorithm.output == p.d.type &&
           algorithm.alignment <= alignment_of(p) && (algorithm.method != VECTOR || p.d.cols == 1);
}

static Algorithm unpack(const cublasLtMatmulAlgo_t *algo)
{
    return {algo->data[0], algo->data[1], algo->data[2], algo->data[3]};
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int *count)
{
    Product p;
    if (cublasStatus_t status = describe(p, handle, operation, a, b, c, d))
        return status;
    if (!preference || wanted <= 0)
        return CUBLAS_STATUS_INVALID_VALUE;
    size_t alignment = alignment_of(p);
    for (uint32_t promised : preference->alignments)
        alignment = min(alignment, alignment_of(promised));
    *count = 0;
    for (Method method : rank_methods(p.d.cols)) {
        cublasLtMatmulAlgo_t algo = {{method, alignment, p.a.type, p.d.type}};
        size_t workspace = workspace_of(unpack(&algo), p);
        bool allowed =
            method != SPLIT_K || preference->reductions & CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
        if (*count < wanted && allowed && supports(unpack(&algo), p) &&
            workspace <= preference->workspace_bytes)
            results[(*count)++] = {algo, workspace, CUBLAS_STATUS_SUCCESS, 1};
    }
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                       cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                       cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                       const cublasLtMatmulAlgo_t *algo,
                                       cublasLtMatmulHeuristicResult_t *result)
{
    Product p;
    if (cublasStatus_t status = describe(p, handle, operation, a, b, c, d))
        return status;
    result->workspaceSize = workspace_of(unpack(algo), p);
    result->state = supports(unpack(algo), p) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
    return result->state;
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t *algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t key,
                                                    void *value, size_t bytes, size_t *written)
{
    uint64_t method = unpack(algo).method;
    bool split = method == SPLIT_K;
    const uint32_t attributes[] = {method == VECTOR ? 13U : 6U, method == LARGE_TILES ? 20U : 15U,
                                   split ? uint32_t(SPLITS) : 1U,
                                   split ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                                         : CUBLASLT_REDUCTION_SCHEME_NONE};
    if (bytes ? bytes != sizeof(uint32_t) || !value : !written)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (bytes)
        memcpy(value, &attributes[key], bytes);
    if (written)
        *written = sizeof(uint32_t);
    return CUBLAS_STATUS_SUCCESS;
}

struct Range {
    const char *name;
    const void *data;
    size_t bytes;
};

/* The real library does not look at these, and its kernel would fault or race. */
static void check_ranges(const Product &p, const Range &workspace, int gpu)
{
    const Range d = {"D", p.d_data, p.d.bytes()};
    const Range ranges[] = {{"A", p.a_data, p.a.bytes()},
                            {"B", p.b_data, p.b.bytes()},
                            {"C", p.c_data, p.beta != 0 && p.c_data != d.data ? p.c.bytes() : 0},
                            {"the bias", p.bias, p.bias ? p.d.rows * p.d.element_bytes() : 0},
                            workspace};
    auto overlaps_d = [&](const Range &range) {
        return range.data < static_cast<const char *>(d.data) + d.bytes &&
               d.data < static_cast<const char *>(range.data) + range.bytes;
    };
    if (!is_device_range(d.data, d.bytes, 1U << gpu))
        fault("out of bounds: D is not all in the memory of GPU %d", gpu);
    for (const Range &range : ranges) {
        if (!is_device_range(range.data, range.bytes, 1U << gpu))
            fault("out of bounds: %s is not all in the memory of GPU %d", range.name, gpu);
        if (range.bytes && overlaps_d(range))
            fault("%s overlaps D", range.name);
    }
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspace_bytes, cudaStream_t stream)
{
    Product p;
    if (cublasStatus_t status =
            describe(p, handle, operation, a_layout, b_layout, c_layout, d_layout))
        return status;
    if (!algo)
        fault("cublasLtMatmul without an algorithm is not emulated");
    bool has_bias = operation->epilogue == CUBLASLT_EPILOGUE_BIAS;
    if (!alpha || !beta || !a || !b || !d || (has_bias && !operation->bias))
        return CUBLAS_STATUS_INVALID_VALUE;
    Algorithm algorithm = unpack(algo);
    p.a_data = a;
    p.b_data = b;
    p.c_data = c;
    p.d_data = d;
    p.bias = has_bias ? operation->bias : nullptr;
    p.alpha = *static_cast<const float *>(alpha);
    p.beta = *static_cast<const float *>(beta);
    p.order = order_of(algorithm.method, p.depth());
    if ((!c && p.beta != 0) || (c == d && p.c.stride != p.d.stride) ||
        reinterpret_cast<uintptr_t>(workspace) % WORKSPACE_ALIGNMENT ||
        (!workspace && workspace_bytes))
        return CUBLAS_STATUS_INVALID_VALUE;
    size_t used = workspace_of(algorithm, p);
    if (!supports(algorithm, p) || used > workspace_bytes)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    for (const void *data : {a, b, c, static_cast<const void *>(d), p.bias})
        if (reinterpret_cast<uintptr_t>(data) % algorithm.alignment)
            return CUBLAS_STATUS_NOT_SUPPORTED;
    auto run = [=, gpu = handle->gpu] {
        check_ranges(p, {"the workspace", workspace, used}, gpu);
        poison(workspace, used);
        compute(p);
    };
    return enqueue(stream, "cublasLtMatmul", run) ? CUBLAS_STATUS_EXECUTION_FAILED
                                                  : CUBLAS_STATUS_SUCCESS;
}
