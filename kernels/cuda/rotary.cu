/* Rotary position embedding. */
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/numbers.cuh"

static __global__ void fill_angles(float *angles, const int32_t *positions,
                                   const float *frequencies, size_t rows, int half)
{
    auto [row, i] = own_cell<1>(half);
    if (row >= rows)
        return;
    /* Rounded to fp32 first, as in the models' own definition. Whole turns are then taken off in
     * double precision, so that long positions lose nothing more. */
    double turns = double(float(positions[row]) * frequencies[i]) / (2 * M_PI);
    float sine, cosine;
    sincospif(float(2 * (turns - rint(turns))), &sine, &cosine);
    angles[row * 2 * half + i] = cosine;
    angles[row * 2 * half + half + i] = sine;
}

void cuda_rotary_angles(Device *device, Tensor angles, Tensor positions, Tensor frequencies)
{
    launch(device, fill_angles, thread_each(angles.size / 2), angles.data, positions.data,
           frequencies.data, angles.rows, angles.cols / 2);
}

template <typename T, int N>
__global__ void rotate_heads(T *qkv, const float *angles, size_t rows, int cols, int heads,
                             int half, float direction)
{
    await_earlier_kernels();
    auto [row, pair] = own_cell<N>(heads * half);
    if (row >= rows)
        return;
    int head = pair / half, i = pair - head * half;
    T *low = qkv + row * cols + head * 2 * half + i;
    angles += row * 2 * half + i;
    Floats<N> a = load<N>(low), b = load<N>(low + half), new_a, new_b;
    Floats<N> cosine = load<N>(angles), sine = load<N>(angles + half);
    UNROLL
    for (int j = 0; j < N; j++) {
        float turn = sine.at[j] * direction;
        new_a.at[j] = fmaf(a.at[j], cosine.at[j], -b.at[j] * turn);
        new_b.at[j] = fmaf(b.at[j], cosine.at[j], a.at[j] * turn);
    }
    store(low, new_a);
    store(low + half, new_b);
}

void cuda_rotate(Device *device, Tensor qkv, Tensor angles, Heads heads, bool inverse)
{
    int half = heads.width / 2, turned = heads.queries + heads.keys;
    bool vectors = rows_hold_vectors({qkv, angles}) && half % VECTOR == 0;
    with_layout(qkv.dtype, vectors, [&](auto element, auto n) {
        launch(device, rotate_heads<decltype(element), decltype(n)::value>,
               early(thread_each(size_t(qkv.rows) * size_t(turned * half / n))), qkv.data,
               angles.data, qkv.rows, qkv.cols, turned, half, inverse ? -1.0F : 1.0F);
    });
}
