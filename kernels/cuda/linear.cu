/* Linear layers. */
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/numbers.cuh"
#include "kernels/cuda/products.cuh"

/* A warp an output. For scalar heads and odd shapes, where cuBLASLt would turn to kernels whose
 * order of summing follows the row count. */
template <typename Out, typename T>
__global__ void thin_linear(Out *y, const T *x, const T *w, const T *bias, const T *residual,
                            size_t rows, int inputs, int outputs, int stride)
{
    size_t index = thread_number() / WARP, row = index / stride;
    int out = int(index - row * stride);
    if (row >= rows)
        return;
    float sum = 0;
    for (int i = lane(); i < inputs; i += WARP)
        sum = fmaf(widen(x[row * inputs + i]), widen(w[size_t(out) * inputs + i]), sum);
    sum = across_lanes(sum, Sum());
    if (lane() > 0)
        return;
    if (bias && out < outputs)
        sum += widen(bias[out]);
    if (residual && out < outputs)
        sum += widen(residual[row * outputs + out]);
    y[index] = narrow<Out>(sum);
}

/* Takes the padding for outputs; the weight has rows of zeros for them. */
static Tensor unpadded(Tensor y)
{
    y.cols = row_stride(y);
    y.padding = 0;
    return y;
}

static Tensor with_rows(Tensor weight, int rows)
{
    weight.rows = rows;
    return weight;
}

static bool suits_cublas(Tensor y, Tensor w, Tensor bias, Tensor residual)
{
    bool plain_output = y.dtype == w.dtype && !y.padding;
    return row_stride(y) % VECTOR == 0 && w.cols % VECTOR == 0 &&
           (plain_output || (!bias.size && !residual.size));
}

/* A vocabulary's bias, which cuBLASLt cannot add to padded or wider outputs. */
static bool adds_bias_apart(Tensor y, Tensor w, Tensor bias, Tensor residual)
{
    return bias.size && y.dtype == F32 && !suits_cublas(y, w, bias, residual) &&
           suits_cublas(y, w, {}, residual);
}

template <typename T>
__global__ void add_bias(float *y, const T *bias, size_t rows, int outputs, int stride)
{
    auto [row, col] = own_cell<1>(outputs);
    if (row < rows)
        y[row * stride + col] += widen(bias[col]);
}

static Product forward_product(Tensor y, Tensor x, Tensor w, Tensor bias, Tensor residual)
{
    return {unpadded(y), x, with_rows(w, row_stride(y)), residual, bias, false, true};
}

void cuda_prepare_linear(Device *device, Tensor y, Tensor w, Tensor bias, Tensor residual)
{
    if (adds_bias_apart(y, w, bias, residual))
        bias = {};
    if (suits_cublas(y, w, bias, residual))
        forward_contest(
            device, forward_product(y, tensor_shape(w.dtype, y.rows, w.cols), w, bias, residual));
}

void cuda_linear(Device *device, Tensor y, Tensor x, Tensor w, Tensor bias, Tensor residual)
{
    if (!y.rows) /* A pass over part of a prompt has no outputs, which cuBLASLt refuses. */
        return;
    bool apart = adds_bias_apart(y, w, bias, residual);
    if (apart || suits_cublas(y, w, bias, residual)) {
        Product product = forward_product(y, x, w, apart ? Tensor{} : bias, residual);
        run_in_contest(gpu_of(device), product, forward_contest(device, product));
        if (apart)
            with_type(bias.dtype, [&](auto element) {
                launch(device, add_bias<decltype(element)>, thread_each(size_t(y.rows) * y.cols),
                       y.data, bias.data, y.rows, y.cols, row_stride(y));
            });
        return;
    }
    with_type(x.dtype, [&](auto element) {
        using T = decltype(element);
        with_type_or_float<T>(y.dtype, [&](auto out) {
            launch(device, thin_linear<decltype(out), T>, thread_each(y.size * WARP), y.data,
                   x.data, w.data, bias.data, residual.data, y.rows, x.cols, y.cols, row_stride(y));
        });
    });
}

static void run_best(Gpu &gpu, const Product &product, bool may_split)
{
    std::vector<cublasLtMatmulAlgo_t> best =
        suggest_algorithms(gpu, product, may_split, may_split ? 1 : 8);
    run_product(gpu, product, best.empty() ? nullptr : best.data());
}

static void gradient_product(Device *device, Gradient to, Tensor left, bool transposed,
                             Tensor right)
{
    if (!to.tensor.data)
        return;
    Product product = {to.tensor, left,      right, to.accumulate ? to.tensor : Tensor{},
                       {},        transposed};
    if (Contest *contest = backward_contest(device, product))
        run_in_contest(gpu_of(device), product, *contest);
    else
        run_best(gpu_of(device), product, true);
}

/* Adding in place, cuBLASLt rounds the product to 16 bits first. Through fp32 it is rounded once.
 */
static void add_input_gradient(Device *device, Tensor dx, Tensor dy, Tensor w)
{
    Gpu &gpu = gpu_of(device);
    int most = int((WORKSPACE_BYTES - UNSPLIT_WORKSPACE_BYTES) / sizeof(float) / size_t(dx.cols));
    for (int first = 0; first < dx.rows; first += most) {
        int rows = MIN(most, dx.rows - first);
        Tensor wide =
            tensor_place(tensor_shape(F32, rows, dx.cols), gpu.workspace, UNSPLIT_WORKSPACE_BYTES);
        run_best(gpu, {wide, tensor_rows(dy, first, rows), w}, false);
        cuda_add(device, tensor_rows(dx, first, rows), wide);
    }
}

void cuda_linear_backward(Device *device, Gradient dx, Gradient dw, Gradient dbias, Tensor dy,
                          Tensor x, Tensor w)
{
    dw.tensor = with_rows(dw.tensor, row_stride(dy));
    if (dbias.tensor.data)
        sum_columns(device, dbias, dy);
    gradient_product(device, dw, unpadded(dy), true, x);
    w = with_rows(w, row_stride(dy));
    if (dx.accumulate && dx.tensor.dtype != F32)
        add_input_gradient(device, dx.tensor, unpadded(dy), w);
    else
        gradient_product(device, dx, unpadded(dy), false, w);
}
