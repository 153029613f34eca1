/* Matrix products through cuBLASLt. */
#pragma once

#include <cublasLt.h>

#include <array>
#include <map>

#include "kernels/cuda/gpu.cuh"

/* out = left right + addend + bias, in row-major terms. */
struct Product {
    Tensor out, left, right, addend, bias;
    bool left_transposed, right_transposed;
};

/* Room for a kernel's counters, but not for the parts of a split sum. */
constexpr size_t UNSPLIT_WORKSPACE_BYTES = 16 << 10;

/* For forward products of up to 16 << i rows; the last also serves more. */
using RowAlgorithms = std::array<cublasLtMatmulAlgo_t, 11>;

struct Products {
    cublasLtHandle_t handle;
    std::map<std::array<int, 5>, RowAlgorithms> forward;
};

Products *products_create(Gpu &gpu);
void products_destroy(Products *products); /* Accepts NULL. */

/* cuBLASLt's suggestions, best first. Without `may_split`, none splits a sum among blocks. */
std::vector<cublasLtMatmulAlgo_t> suggest_algorithms(Gpu &gpu, const Product &product,
                                                     bool may_split, int most);
cublasStatus_t try_product(Gpu &gpu, const Product &product, const cublasLtMatmulAlgo_t &algorithm);
/* A NULL algorithm, as when there is none for the product, is a failure. */
void run_product(Gpu &gpu, const Product &product, const cublasLtMatmulAlgo_t *algorithm);

/* An algorithm for a forward product, such that a row's bits do not depend on the row count. The
 * first call for a weight's shape waits for the GPU. NULL if there is none. */
const cublasLtMatmulAlgo_t *invariant_algorithm(Device *device, const Product &product);
