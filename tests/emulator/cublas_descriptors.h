/* What cuBLASLt's handles point at. */
#pragma once

#include <cublasLt.h>

#include "tests/emulator/product.h"

struct cublasLtContext {
    int gpu;
};

struct cublasLtMatmulDescOpaque_t {
    int32_t transpose_a = CUBLAS_OP_N, transpose_b = CUBLAS_OP_N;
    uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    const void *bias = nullptr;
};

struct cublasLtMatrixLayoutOpaque_t : emulator::Layout {
};

struct cublasLtMatmulPreferenceOpaque_t {
    uint64_t workspace_bytes = 0;
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
    uint32_t alignments[4] = {256, 256, 256, 256};
};
