/* Defines the table KERNELS from an instruction set's primitives. */
#pragma once

#include "kernels/cpu/simd/activation.h"
#include "kernels/cpu/simd/attention_backward.h"
#include "kernels/cpu/simd/dropout.h"
#include "kernels/cpu/simd/experts.h"
#include "kernels/cpu/simd/flat.h"
#include "kernels/cpu/simd/linear.h"
#include "kernels/cpu/simd/norm.h"
#include "kernels/cpu/simd/soft_targets.h"
#include "kernels/cpu/simd/softmax.h"
#include "kernels/cpu/top_k.h"

/* Gradients of unlikely tokens are often subnormal, which slows some x86 processors a hundredfold,
 * so every thread flushes them to zero. Threads made later inherit the setting. */
static Status start(Device *device UNUSED, Error *err UNUSED)
{
#ifdef __x86_64__
    const unsigned flush_to_zero = 0x8000, subnormals_are_zero = 0x40;
#pragma omp parallel num_threads(device->threads)
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | flush_to_zero | subnormals_are_zero);
#endif
    return OK;
}

const Kernels KERNELS = {
    .name = KERNELS_NAME,
    HOST_KERNELS,
    .widens_weights = true,
    .start = start,
    .packed_size = packed_size,
    .page_size = page_size,
    .import_rows = import_rows,
    .export_rows = export_rows,
    .copy = copy_elements,
    .add = add,
    .multiply = multiply_elements,
    .dropout = drop_elements,
    .gather = gather,
    .gather_backward = gather_backward,
    .linear = linear,
    .linear_backward = linear_backward,
    .norm = normalize,
    .norm_backward = normalize_backward,
    .activate = activate,
    .activate_backward = activate_backward,
    .rotate = rotate,
    .attention = attention,
    .attention_backward = attention_backward,
    .logprobs = logprobs,
    .logprobs_backward = logprobs_backward,
    .sample = sample,
    .top_k = cpu_top_k,
    .soft_dots = soft_dots,
    .add_soft_gradient = add_soft_gradient,
    .route = route,
    .route_backward = route_backward,
    .mix = mix,
    .mix_backward = mix_backward,
    .add_squares = add_squares,
    .adamw = adamw,
    .sgd = sgd,
};
