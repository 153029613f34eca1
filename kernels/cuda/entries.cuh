/* The CUDA table's entries, as kernels.h defines them, and what they share. */
#pragma once

#include "kernels/cuda/gpu.cuh"

Status cuda_allocate(Device *, void **out, size_t bytes, bool scratch, Error *err);
void cuda_release(Device *, void *data, size_t bytes);
Status cuda_set_asleep(Device *, bool asleep, Error *err);
Status cuda_share(Device *, SharedMemory *out, size_t bytes, Error *err);
Status cuda_attach(Device *, SharedMemory *out, const SharedAddress *, size_t bytes, Error *err);
void cuda_detach(Device *, SharedMemory *);
Status cuda_finish(Device *, Error *err);

void cuda_upload(Device *, Tensor to, const void *host);
void cuda_download(Device *, void *host, Tensor from);
void cuda_import_rows(Device *, Tensor weight, int first, int count, const float *host);
void cuda_export_rows(Device *, float *host, Tensor weight, int first, int count);

void cuda_checksum(Device *, uint64_t *host, Tensor x);
void cuda_zero(Device *, Tensor x);
void cuda_copy(Device *, Tensor to, Tensor from);
void cuda_copy_columns(Device *, Tensor to, int to_first, Tensor from, int from_first, int count);
void cuda_add(Device *, Tensor to, Tensor from);
void cuda_multiply(Device *, Tensor x, float factor, Tensor mask);
void cuda_add_squares(Device *, Tensor total, Tensor x);
void cuda_adamw(Device *, Tensor w, Tensor dw, Tensor mean, Tensor variance, const Update *);
void cuda_sgd(Device *, Tensor w, Tensor dw, const Update *);

void cuda_gather(Device *, Tensor y, Tensor table, Tensor ids, bool accumulate);
void cuda_gather_backward(Device *, Tensor dtable, Tensor dy, Tensor ids);
void cuda_prepare_linear(Device *, Tensor y, Tensor w, Tensor bias, Tensor residual);
void cuda_linear(Device *, Tensor y, Tensor x, Tensor w, Tensor bias, Tensor residual);
void cuda_linear_backward(Device *, Gradient dx, Gradient dw, Gradient dbias, Tensor dy, Tensor x,
                          Tensor w);
void cuda_norm(Device *, Tensor y, Tensor x, Tensor w, Tensor bias, Norm);
void cuda_norm_backward(Device *, Gradient dx, Gradient dw, Gradient dbias, Tensor dy, Tensor x,
                        Tensor w, Norm);
void cuda_activate(Device *, Tensor y, Tensor x, Activation);
void cuda_activate_backward(Device *, Tensor dx, Tensor dy, Tensor x, Activation);
void cuda_rotary_angles(Device *, Tensor angles, Tensor positions, Tensor frequencies);
void cuda_rotate(Device *, Tensor qkv, Tensor angles, Heads, bool inverse);
void cuda_attention(Device *, Tensor y, Tensor log_sum, Tensor qkv, const Attention *);
void cuda_attention_backward(Device *, Tensor dqkv, Tensor dy, Tensor y, Tensor log_sum, Tensor qkv,
                             const Attention *);
void cuda_logprobs(Device *, Tensor stats, Tensor logits, Tensor scales, Tensor targets);
void cuda_logprobs_backward(Device *, Tensor dlogits, Tensor logits, Tensor scales, Tensor targets,
                            Tensor stats, Tensor dstats);
void cuda_sample(Device *, Tensor ids, Tensor stats, Tensor logits, Tensor scales, Tensor draws,
                 Tensor banned);
void cuda_dropout(Device *, Tensor y, Tensor x, Tensor residual, Dropout);
void cuda_top_k(Device *, Tensor ids, Tensor values, Tensor logits);
void cuda_soft_dots(Device *, Tensor dots, Tensor logits, Tensor ids, Tensor probs);
void cuda_add_soft_gradient(Device *, Tensor dlogits, Tensor logits, Tensor scales, Tensor stats,
                            Tensor ids, Tensor probs, Tensor weights);
void cuda_route(Device *, Tensor chosen, Tensor weights, Tensor tally, Tensor logits, Tensor uses,
                bool renormalizes);
void cuda_route_backward(Device *, Tensor dlogits, Tensor dweights, Tensor slopes, Tensor logits,
                         Tensor chosen, Tensor uses, bool renormalizes);
void cuda_mix(Device *, Tensor y, Tensor z, Tensor places, Tensor weights, Tensor residual);
void cuda_mix_backward(Device *, Tensor dz, Tensor dweights, Tensor dy, Tensor z, Tensor places,
                       Tensor weights);

extern const SideStreams cuda_side_streams;

/* Sums over rows go in two steps, with no atomics: each part of the rows is summed into a row of
 * the workspace, and those rows in a fixed order. */
int column_sum_parts(size_t rows, int cols);
void finish_column_sums(Device *, Gradient to, const float *parts, int n_parts);
void sum_columns(Device *, Gradient to, Tensor x);
