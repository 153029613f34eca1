/* Selection does no arithmetic, so all instruction sets share it. */
#pragma once

#include "kernels/host.h"

/* The places of the k largest of x[0..n), in the order of `top_k`. */
void find_largest(int32_t *ids, int k, const float *x, int n);
void cpu_top_k(Device *device, Tensor ids, Tensor values, Tensor logits);
