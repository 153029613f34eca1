/* The reference back end's kernels, as kernels.h defines them. */
#pragma once

#include "kernels/host.h"

#define AT(tensor, row, col) (row_of(tensor, row)[col])
#define ID_AT(tensor, row, col) (ids_of_row(tensor, row)[col])

static inline void put_gradient(Gradient to, int row, int col, double value)
{
    if (to.tensor.data)
        AT(to.tensor, row, col) = (float)(value + (to.accumulate ? AT(to.tensor, row, col) : 0));
}

void reference_gather(Device *, Tensor y, Tensor table, Tensor ids, bool accumulate);
void reference_gather_backward(Device *, Tensor dtable, Tensor dy, Tensor ids);
void reference_linear(Device *, Tensor y, Tensor x, Tensor w, Tensor bias, Tensor residual);
void reference_linear_backward(Device *, Gradient dx, Gradient dw, Gradient dbias, Tensor dy,
                               Tensor x, Tensor w);
void reference_norm(Device *, Tensor y, Tensor x, Tensor w, Tensor bias, Norm);
void reference_norm_backward(Device *, Gradient dx, Gradient dw, Gradient dbias, Tensor dy,
                             Tensor x, Tensor w, Norm);
void reference_activate(Device *, Tensor y, Tensor x, Activation);
void reference_activate_backward(Device *, Tensor dx, Tensor dy, Tensor x, Activation);

int reference_page_size(Heads);
void reference_rotate(Device *, Tensor qkv, Tensor angles, Heads, bool inverse);
void reference_attention(Device *, Tensor y, Tensor log_sum, Tensor qkv, const Attention *);
void reference_attention_backward(Device *, Tensor dqkv, Tensor dy, Tensor y, Tensor log_sum,
                                  Tensor qkv, const Attention *);

void reference_logprobs(Device *, Tensor stats, Tensor logits, Tensor scales, Tensor targets);
void reference_logprobs_backward(Device *, Tensor dlogits, Tensor logits, Tensor scales,
                                 Tensor targets, Tensor stats, Tensor dstats);
void reference_sample(Device *, Tensor ids, Tensor stats, Tensor logits, Tensor scales,
                      Tensor draws, Tensor banned);
void reference_top_k(Device *, Tensor ids, Tensor values, Tensor logits);
void reference_soft_dots(Device *, Tensor dots, Tensor logits, Tensor ids, Tensor probs);
void reference_add_soft_gradient(Device *, Tensor dlogits, Tensor logits, Tensor scales,
                                 Tensor stats, Tensor ids, Tensor probs, Tensor weights);

void reference_route(Device *, Tensor chosen, Tensor weights, Tensor tally, Tensor logits,
                     Tensor uses, bool renormalizes);
void reference_route_backward(Device *, Tensor dlogits, Tensor dweights, Tensor slopes,
                              Tensor logits, Tensor chosen, Tensor uses, bool renormalizes);
void reference_mix(Device *, Tensor y, Tensor z, Tensor places, Tensor weights, Tensor residual);
void reference_mix_backward(Device *, Tensor dz, Tensor dweights, Tensor dy, Tensor z,
                            Tensor places, Tensor weights);
