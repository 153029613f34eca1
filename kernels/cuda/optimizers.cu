/* AdamW and SGD: scaling, moments, decay and the rounded copy in one pass. */
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/numbers.cuh"

/* Four floats a thread, so that a warp's accesses to each buffer are contiguous. */
constexpr int WEIGHTS_EACH = 4;

struct Step {
    float keep, rate, gradient_scale;
    float old1, new1, old2, new2, unbias, eps;
};

/* Without moments it is SGD. */
template <typename T, int N>
__global__ void update_weights(float *w, T *rounded, const float *dw, float *mean, float *variance,
                               size_t size, Step s)
{
    size_t at = thread_number() * N;
    if (at >= size)
        return;
    Floats<N> weight = load<N>(w + at), gradient = load<N>(dw + at), m = {}, v = {};
    if (mean) {
        m = load<N>(mean + at);
        v = load<N>(variance + at);
    }
    UNROLL
    for (int i = 0; i < N; i++) {
        float g = gradient.at[i] * s.gradient_scale;
        m.at[i] = fmaf(m.at[i], s.old1, g * s.new1);
        v.at[i] = fmaf(v.at[i], s.old2, g * g * s.new2);
        float direction = mean ? m.at[i] / fmaf(sqrtf(v.at[i]), s.unbias, s.eps) : g;
        weight.at[i] = fmaf(direction, s.rate, weight.at[i] * s.keep);
    }
    store(w + at, weight);
    if (rounded)
        store(rounded + at, weight);
    if (mean) {
        store(mean + at, m);
        store(variance + at, v);
    }
}

static void launch_update(Device *device, Tensor w, Tensor dw, Tensor mean, Tensor variance,
                          const Update *u, Step step)
{
    step.keep = 1 - u->lr * u->weight_decay;
    step.gradient_scale = u->gradient_scale;
    bool vectors = buffers_hold_vectors({w, u->rounded, dw, mean, variance});
    with_layout(device->dtype, vectors, [&](auto element, auto n) {
        constexpr int N = MIN(decltype(n)::value, WEIGHTS_EACH);
        launch(device, update_weights<decltype(element), N>, thread_each(w.size / N), w.data,
               u->rounded.data, dw.data, mean.data, variance.data, w.size, step);
    });
}

void cuda_adamw(Device *device, Tensor w, Tensor dw, Tensor mean, Tensor variance, const Update *u)
{
    Step step = {};
    step.rate = float(-u->lr / (1 - pow(u->beta1, u->step)));
    step.old1 = float(u->beta1);
    step.new1 = float(1 - u->beta1);
    step.old2 = float(u->beta2);
    step.new2 = float(1 - u->beta2);
    step.unbias = float(1 / sqrt(1 - pow(u->beta2, u->step)));
    step.eps = float(u->eps);
    launch_update(device, w, dw, mean, variance, u, step);
}

void cuda_sgd(Device *device, Tensor w, Tensor dw, const Update *u)
{
    Step step = {};
    step.rate = -u->lr;
    launch_update(device, w, dw, {}, {}, u, step);
}
