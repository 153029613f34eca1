/* LayerNorm and RMSNorm. A warp takes a run; its later passes find the run in the cache. */
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/numbers.cuh"

/* Vectors that a lane loads before it uses the first. */
constexpr int AHEAD = 4;
constexpr int NORM_THREADS = 128, NORM_WARPS = NORM_THREADS / WARP;
constexpr size_t MOST_RUNS_A_BLOCK = 4096;

struct Runs {
    Norm norm;
    int width, cols;
    size_t count;

    INLINE size_t start(size_t run) const
    {
        size_t row = norm.groups == 1 ? run : run / norm.groups;
        return row * cols + norm.first_col + (run - row * norm.groups) * width;
    }
};

struct Moments {
    float mean, scale;
};

/* Calls use(col, fetch(col)) for each of this lane's vectors in a run. */
template <int N, typename Fetch, typename Use>
INLINE void along_run(int width, Fetch fetch, Use use)
{
    for (int first = lane() * N; first < width; first += AHEAD * WARP * N) {
        decltype(fetch(0)) fetched[AHEAD];
        UNROLL
        for (int i = 0; i < AHEAD; i++)
            fetched[i] = fetch(min(first + i * WARP * N, width - N));
        UNROLL
        for (int i = 0; i < AHEAD; i++)
            if (first + i * WARP * N < width)
                use(first + i * WARP * N, fetched[i]);
    }
}

template <int N, typename T> INLINE Moments moments_of(const T *x, const Runs &runs)
{
    auto fetch = [&](int col) { return load_stored<N>(x + col); };
    float mean = 0, squares = 0;
    if (runs.norm.centred) {
        along_run<N>(runs.width, fetch, [&](int, const Pack<T, N> &values) {
            UNROLL
            for (T value : values.at)
                mean += widen(value);
        });
        mean = across_lanes(mean, Sum()) / float(runs.width);
    }
    along_run<N>(runs.width, fetch, [&](int, const Pack<T, N> &values) {
        UNROLL
        for (T value : values.at)
            squares = fmaf(widen(value) - mean, widen(value) - mean, squares);
    });
    return {mean, 1 / sqrtf(across_lanes(squares, Sum()) / float(runs.width) + runs.norm.eps)};
}

template <typename T, int N>
__global__ void normalize(T *y, const T *x, const T *w, const T *bias, Runs runs)
{
    await_earlier_kernels();
    struct Inputs {
        Pack<T, N> x, w;
    };
    size_t run = thread_number() / WARP;
    if (run >= runs.count)
        return;
    x += runs.start(run);
    y += runs.start(run);
    Moments m = moments_of<N>(x, runs);
    along_run<N>(
        runs.width,
        [&](int col) {
            return Inputs{load_stored<N>(x + col), load_stored<N>(w + col)};
        },
        [&](int col, const Inputs &in) {
            Floats<N> out = bias ? load<N>(bias + col) : Floats<N>{};
            UNROLL
            for (int i = 0; i < N; i++)
                out.at[i] =
                    fmaf((widen(in.x.at[i]) - m.mean) * m.scale, widen(in.w.at[i]), out.at[i]);
            store(y + col, out);
        });
}

template <int N, typename T>
INLINE void input_gradient(T *dx, bool accumulate, const T *dy, const T *x, const T *w, Moments m,
                           const Runs &runs)
{
    struct Inputs {
        Pack<T, N> x, dy, w, dx;
    };
    auto unit = [&](const Inputs &in, int i) { return (widen(in.x.at[i]) - m.mean) * m.scale; };
    auto dunit = [&](const Inputs &in, int i) { return widen(in.dy.at[i]) * widen(in.w.at[i]); };
    auto fetch = [&](int col) {
        return Inputs{load_stored<N>(x + col), load_stored<N>(dy + col), load_stored<N>(w + col),
                      load_stored<N>((accumulate ? dx : dy) + col)};
    };
    float mean = 0, projection = 0;
    along_run<N>(runs.width, fetch, [&](int, const Inputs &in) {
        UNROLL
        for (int i = 0; i < N; i++) {
            mean += dunit(in, i);
            projection = fmaf(dunit(in, i), unit(in, i), projection);
        }
    });
    mean = runs.norm.centred ? across_lanes(mean, Sum()) / float(runs.width) : 0;
    projection = across_lanes(projection, Sum()) / float(runs.width);
    along_run<N>(runs.width, fetch, [&](int col, const Inputs &in) {
        Floats<N> out;
        UNROLL
        for (int i = 0; i < N; i++)
            out.at[i] = fmaf(m.scale, fmaf(-unit(in, i), projection, dunit(in, i) - mean),
                             accumulate ? widen(in.dx.at[i]) : 0);
        store(dx + col, out);
    });
}

/* A block takes consecutive runs: first their dx, then their part of dw and dbias. */
template <typename T, int N>
__global__ void normalize_backward(T *dx, bool accumulate, float *dw_parts, float *dbias_parts,
                                   const T *dy, const T *x, const T *w, Runs runs, int each)
{
    auto *moments = static_cast<Moments *>(shared_memory());
    size_t first = size_t(blockIdx.x) * each;
    int count = int(MIN(size_t(each), runs.count - first));
    for (int i = warp(); i < count; i += NORM_WARPS) {
        size_t at = runs.start(first + i);
        Moments m = moments_of<N>(x + at, runs);
        if (lane() == 0)
            moments[i] = m;
        if (dx)
            input_gradient<N>(dx + at, accumulate, dy + at, x + at, w, m, runs);
    }
    __syncthreads();
    for (int col = int(threadIdx.x) * N; col < runs.width; col += NORM_THREADS * N) {
        Floats<N> dw = {}, dbias = {};
#pragma unroll 4
        for (int i = 0; i < count; i++) {
            size_t at = runs.start(first + i) + col;
            Floats<N> in = load<N>(x + at), dout = load<N>(dy + at);
            dbias = dbias + dout;
            UNROLL
            for (int j = 0; j < N; j++)
                dw.at[j] =
                    fmaf(dout.at[j], (in.at[j] - moments[i].mean) * moments[i].scale, dw.at[j]);
        }
        store(dw_parts + size_t(blockIdx.x) * runs.width + col, dw);
        if (dbias_parts)
            store(dbias_parts + size_t(blockIdx.x) * runs.width + col, dbias);
    }
}

static Runs runs_of(Tensor x, Tensor w, Norm norm)
{
    return {norm, w.cols, x.cols, size_t(x.rows) * size_t(norm.groups)};
}

void cuda_norm(Device *device, Tensor y, Tensor x, Tensor w, Tensor bias, Norm norm)
{
    Runs runs = runs_of(x, w, norm);
    bool vectors = rows_hold_vectors({y, x, w, bias}) && norm.first_col % VECTOR == 0;
    with_layout(x.dtype, vectors, [&](auto element, auto n) {
        launch(device, normalize<decltype(element), decltype(n)::value>,
               early({CEIL_DIV(runs.count, NORM_WARPS), NORM_THREADS}), y.data, x.data, w.data,
               bias.data, runs);
    });
}

void cuda_norm_backward(Device *device, Gradient dx, Gradient dw, Gradient dbias, Tensor dy,
                        Tensor x, Tensor w, Norm norm)
{
    Runs runs = runs_of(x, w, norm);
    size_t each = CEIL_DIV(runs.count, size_t(column_sum_parts(runs.count, w.cols)));
    each = MIN(each, MOST_RUNS_A_BLOCK);
    size_t blocks = CEIL_DIV(runs.count, each), part_floats = blocks * size_t(w.cols);
    assert(2 * part_floats * sizeof(float) <= WORKSPACE_BYTES);
    auto *dw_parts = static_cast<float *>(gpu_of(device).workspace);
    float *dbias_parts = dbias.tensor.data ? dw_parts + part_floats : nullptr;
    bool vectors = rows_hold_vectors({dx.tensor, dy, x, w}) && norm.first_col % VECTOR == 0;
    with_layout(x.dtype, vectors, [&](auto element, auto n) {
        launch(device, normalize_backward<decltype(element), decltype(n)::value>,
               {blocks, NORM_THREADS, each * sizeof(Moments)}, dx.tensor.data, dx.accumulate,
               dw_parts, dbias_parts, dy.data, x.data, w.data, runs, each);
    });
    finish_column_sums(device, dw, dw_parts, int(blocks));
    finish_column_sums(device, dbias, dbias_parts, int(blocks));
}
