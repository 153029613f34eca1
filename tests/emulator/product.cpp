#include "tests/emulator/product.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <vector>

namespace emulator
{

constexpr size_t TILE = 8;
using Column = float __attribute__((vector_size(TILE * sizeof(float))));

/* Strips of TILE rows or columns in fp32, each with its depth outermost. */
template <typename T>
static std::vector<Column> widen(const void *data, const Layout &layout, bool depth_is_rows)
{
    size_t depth = depth_is_rows ? layout.rows : layout.cols;
    size_t width = depth_is_rows ? layout.cols : layout.rows;
    size_t along = depth_is_rows ? 1 : layout.stride, across = depth_is_rows ? layout.stride : 1;
    std::vector<Column> strips((width + TILE - 1) / TILE * depth);
    for (size_t i = 0; i < width; i++) {
        const T *from = static_cast<const T *>(data) + i * across;
        Column *to = &strips[i / TILE * depth];
        for (size_t k = 0; k < depth; k++)
            to[k][i % TILE] = from[k * along];
    }
    return strips;
}

static void multiply_strips(Column (&total)[TILE], const Column *a, const Column *b, size_t depth,
                            Order order)
{
    for (size_t part = 0; part < order.parts; part++) {
        Column sums[TILE] = {};
        for (size_t first = part * order.run; first < depth; first += order.parts * order.run)
            for (size_t k = first, end = min(first + order.run, depth); k < end; k++)
#pragma GCC unroll 8
                for (size_t col = 0; col < TILE; col++)
                    sums[col] += a[k] * b[k][col];
        for (size_t col = 0; col < TILE; col++)
            total[col] += sums[col];
    }
}

template <typename Out> static void store(const Product &p, size_t row, size_t col, float sum)
{
    float value = p.alpha * sum;
    if (p.beta != 0)
        value += p.beta * static_cast<const Out *>(p.c_data)[col * p.c.stride + row];
    if (p.bias)
        value += static_cast<const Out *>(p.bias)[row];
    static_cast<Out *>(p.d_data)[col * p.d.stride + row] = value;
}

template <typename In, typename Out> static void compute_as(const Product &p)
{
    std::vector<Column> a = widen<In>(p.a_data, p.a, p.transpose_a);
    std::vector<Column> b = widen<In>(p.b_data, p.b, !p.transpose_b);
    size_t depth = p.depth();
    for (size_t col = 0; col < p.d.cols; col += TILE)
        for (size_t row = 0; row < p.d.rows; row += TILE) {
            Column tile[TILE] = {};
            multiply_strips(tile, &a[row / TILE * depth], &b[col / TILE * depth], depth, p.order);
            for (size_t j = 0; j < min(TILE, p.d.cols - col); j++)
                for (size_t i = 0; i < min(TILE, p.d.rows - row); i++)
                    store<Out>(p, row + i, col + j, tile[j][i]);
        }
}

void compute(const Product &product)
{
    bool wide = product.d.type == CUDA_R_32F;
    if (product.a.type == CUDA_R_16BF)
        (wide ? compute_as<__nv_bfloat16, float>
              : compute_as<__nv_bfloat16, __nv_bfloat16>)(product);
    else if (product.a.type == CUDA_R_16F)
        (wide ? compute_as<__half, float> : compute_as<__half, __half>)(product);
    else
        compute_as<float, float>(product);
}

} // namespace emulator
