/* Activations, plain or gated. */
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/numbers.cuh"

struct Activated {
    float value, slope;
};

/* x sigmoid(z), where dz is the derivative of z by x. */
INLINE Activated times_sigmoid(float x, float z, float dz)
{
    float sigmoid = __fdividef(1, 1 + fast_exp(-z));
    return {x * sigmoid, fmaf(sigmoid * (1 - sigmoid), x * dz, sigmoid)};
}

template <Activation KIND> INLINE Activated activated(float x)
{
    if constexpr (KIND == GELU_TANH) {
        const float linear = 1.5957691216057308F, cubic = linear * 0.044715F; /* 2 sqrt(2 / pi) */
        return times_sigmoid(x, x * fmaf(cubic, x * x, linear), fmaf(3 * cubic, x * x, linear));
    } else if constexpr (KIND == GELU_ERF) {
        const float peak_density = 0.3989422804014327F;
        float below = fmaf(0.5F, erff(x * float(M_SQRT1_2)), 0.5F);
        return {x * below, fmaf(x * peak_density, fast_exp(-0.5F * x * x), below)};
    } else if constexpr (KIND == RELU) {
        return {x < 0 ? 0 : x, x > 0 ? 1.0F : 0.0F};
    } else if constexpr (KIND == SILU) {
        return times_sigmoid(x, x, 1);
    } else {
        float y = tanhf(x);
        return {y, fmaf(-y, y, 1)};
    }
}

template <Activation KIND, int N> INLINE Pack<Activated, N> activate_each(const Floats<N> &x)
{
    Pack<Activated, N> y;
    UNROLL
    for (int i = 0; i < N; i++)
        y.at[i] = activated<KIND>(x.at[i]);
    return y;
}

template <int N> INLINE Pack<Activated, N> activate(const Floats<N> &x, Activation kind)
{
    switch (kind) {
    case GELU_TANH: return activate_each<GELU_TANH>(x);
    case GELU_ERF: return activate_each<GELU_ERF>(x);
    case RELU: return activate_each<RELU>(x);
    case SILU: return activate_each<SILU>(x);
    default: return activate_each<TANH>(x);
    }
}

template <typename T, int N>
__global__ void activate_rows(T *y, const T *x, size_t rows, int width, bool gated, Activation kind)
{
    await_earlier_kernels();
    auto [row, col] = own_cell<N>(width);
    if (row >= rows)
        return;
    x += row * (gated ? 2 * width : width) + col;
    Floats<N> in = load<N>(x), out = load<N>(gated ? x + width : x);
    Pack<Activated, N> f = activate(in, kind);
    UNROLL
    for (int i = 0; i < N; i++)
        out.at[i] = gated ? f.at[i].value * out.at[i] : f.at[i].value;
    store(y + row * width + col, out);
}

template <typename T, int N>
__global__ void activate_rows_backward(T *dx, const T *dy, const T *x, size_t rows, int width,
                                       bool gated, Activation kind)
{
    auto [row, col] = own_cell<N>(width);
    if (row >= rows)
        return;
    size_t at = row * (gated ? 2 * width : width) + col;
    Floats<N> in = load<N>(x + at), up = load<N>(x + at + (gated ? width : 0));
    Floats<N> dout = load<N>(dy + row * width + col), din, dup;
    Pack<Activated, N> f = activate(in, kind);
    UNROLL
    for (int i = 0; i < N; i++) {
        din.at[i] = dout.at[i] * f.at[i].slope * (gated ? up.at[i] : 1);
        dup.at[i] = dout.at[i] * f.at[i].value;
    }
    store(dx + at, din);
    if (gated)
        store(dx + at + width, dup);
}

void cuda_activate(Device *device, Tensor y, Tensor x, Activation kind)
{
    with_layout(x.dtype, rows_hold_vectors({y, x}), [&](auto element, auto n) {
        launch(device, activate_rows<decltype(element), decltype(n)::value>,
               early(thread_each(y.size / n)), y.data, x.data, y.rows, y.cols, x.cols > y.cols,
               kind);
    });
}

void cuda_activate_backward(Device *device, Tensor dx, Tensor dy, Tensor x, Activation kind)
{
    with_layout(x.dtype, rows_hold_vectors({dx, dy, x}), [&](auto element, auto n) {
        launch(device, activate_rows_backward<decltype(element), decltype(n)::value>,
               thread_each(dy.size / n), dx.data, dy.data, x.data, dy.rows, dy.cols,
               x.cols > dy.cols, kind);
    });
}
