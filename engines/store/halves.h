/* Between F32 and the two 16-bit types, on the host. */
#pragma once

#include <stdint.h>

#include "kernels/tensor.h"

void halves_widen(DType dtype, const uint16_t *in, size_t count, float *out);
/* To the nearest, ties to even. False if a finite value has become infinite. */
bool halves_narrow(DType dtype, const float *in, size_t count, uint16_t *out);

/* fp32, bf16 or fp16. */
const char *dtype_name(DType dtype);
bool dtype_parse(const char *name, DType *out);
