/* The arithmetic of the cuBLASLt stand-in. */
#pragma once

#include <cuda_runtime.h>

namespace emulator
{

/* Column-major. */
struct Layout {
    cudaDataType_t type;
    size_t rows, cols, stride;

    size_t element_bytes() const
    {
        return type == CUDA_R_32F ? 4 : 2;
    }
    size_t bytes() const
    {
        return ((cols - 1) * stride + rows) * element_bytes();
    }
};

/* The depth is dealt out to `parts` sums in runs of `run`, and the sums are added in order. */
struct Order {
    size_t parts, run;
};

struct Product {
    Layout a, b, c, d;
    bool transpose_a, transpose_b;
    const void *a_data, *b_data, *c_data, *bias; /* The bias has D's type, and is optional. */
    void *d_data;
    float alpha, beta;
    Order order;

    size_t depth() const
    {
        return transpose_a ? a.rows : a.cols;
    }
};

void compute(const Product &product);

} // namespace emulator
