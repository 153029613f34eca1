/* The kernel table. A back end fills it and passes the shared cases in kernels/check.
 *
 * Every forward kernel is batch-invariant: a row's bits depend on neither its neighbours nor the
 * thread count. Backward kernels depend on the batch, but not on the thread count.
 *
 * Weights, activations and the activations' gradients have the device's type. The weights'
 * gradients, the optimizer's state and the heads' outputs are F32.
 *
 * Kernels may run later than their call, in order. A failure shows in `finish`. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "kernels/attention.h"
#include "kernels/dropout.h"
#include "kernels/tensor.h"

typedef struct Device Device;
typedef struct Recording Recording;

typedef enum { GELU_TANH, GELU_ERF, RELU, SILU, TANH } Activation;

/* Normalizes `groups` runs of a row, each as wide as the weight, from first_col on. */
typedef struct {
    bool centred; /* LayerNorm; otherwise RMSNorm. */
    float eps;
    int first_col, groups;
} Norm;

/* From a multiple of this on, rows of a packed matrix are a packed matrix, at rows x cols. */
enum { PACKED_ROWS = 64 };

/* What `logprobs` gives for a row; the last two serve its backward. */
typedef struct {
    float logprob, entropy, max, log_sum;
} TokenStats;

typedef struct {
    float logprob, entropy;
} TokenGradient;

enum { MAX_TOP_K = 4096, MAX_EXPERTS = 1024, MAX_CHOSEN_EXPERTS = 64 };

/* How `sample` picks a row's token. Tokens tied at a top_k or top_p threshold all stay. */
typedef struct {
    float uniform; /* In [0, 1). */
    float top_p;
    int32_t top_k; /* 0 is off. */
    bool greedy, ban;
} Draw;

typedef struct {
    float lr, weight_decay, gradient_scale;
    double beta1, beta2, eps; /* AdamW only, as is step. */
    int step;                 /* From 1. */
    Tensor rounded;           /* If the device's type is not F32: receives the new weights too. */
} Update;

/* Names memory that another process on this host can map. */
typedef struct {
    char text[160];
} SharedAddress;

typedef struct {
    void *data;
    size_t bytes;
    int handle;
    SharedAddress address;
} SharedMemory;

typedef struct {
    const char *name;
    bool shapes_only; /* Has sizes and nothing else; LAUNCH skips it. */

    /* Sizes; those of tensors are in elements. */
    size_t (*packed_size)(int rows, int cols);
    int (*page_size)(Heads heads);
    int logit_multiple;     /* A row of logits is padded to a multiple of this. */
    int micro_batch_tokens; /* Enough rows that products are bound by arithmetic. */
    int head_rows;          /* The same for one chunk of the head. */
    int staging_bytes;      /* Enough that a collective of host values is bound by bandwidth. */
    int max_head_width;     /* 0: any. */
    bool widens_weights; /* In F32, weights that get no gradient may be BF16, to the same bits. */
    size_t own_bytes;    /* What a process takes on the device before its first tensor. */

    /* These four are optional. Sleeping moves the content of a device that may sleep to the host
     * and frees its memory; addresses stay valid, and scratch comes back with any content. */
    Status (*start)(Device *, Error *err);
    void (*stop)(Device *);
    Status (*finish)(Device *, Error *err);
    Status (*set_asleep)(Device *, bool asleep, Error *err);

    /* Optional. Between the first two, kernels are recorded and not run, but uploads happen at
     * once; nothing may be downloaded. */
    void (*begin_recording)(Device *);
    Recording *(*end_recording)(Device *);
    void (*replay)(Device *, Recording *);
    void (*forget)(Device *, Recording *);

    /* Memory. New memory reads as zeros. Shared memory never sleeps. */
    Status (*allocate)(Device *, void **out, size_t bytes, bool scratch, Error *err);
    void (*release)(Device *, void *data, size_t bytes);
    Status (*share)(Device *, SharedMemory *out, size_t bytes, Error *err);
    /* Memory that another GPU shared is fit only to be copied from. */
    Status (*attach)(Device *, SharedMemory *out, const SharedAddress *, size_t bytes, Error *err);
    void (*detach)(Device *, SharedMemory *); /* Accepts a zeroed one. */
    void (*upload)(Device *, Tensor to, const void *host);
    void (*download)(Device *, void *host, Tensor from);
    /* Rows of a packed matrix or of a 16-bit tensor, from and to row-major fp32. */
    void (*import_rows)(Device *, Tensor weight, int first, int count, const float *host);
    void (*export_rows)(Device *, float *host, Tensor weight, int first, int count);
    void (*checksum)(Device *, uint64_t *host, Tensor x);
    void (*zero)(Device *, Tensor x);
    void (*copy)(Device *, Tensor to,
                 Tensor from); /* Converts between F32 and the device's type. */
    /* `count` columns of every row, between plain matrices of one type; either may be padded. */
    void (*copy_columns)(Device *, Tensor to, int to_first, Tensor from, int from_first, int count);
    void (*add)(Device *, Tensor to, Tensor from);
    /* x *= factor, and by each element of `mask` if there is one: F32, in x's layout. */
    void (*multiply)(Device *, Tensor x, float factor, Tensor mask);
    /* y = x / (1 - rate) where it is kept and 0 elsewhere, + residual if there is one. y may be x
     * or the residual. It is its own backward. */
    void (*dropout)(Device *, Tensor y, Tensor x, Tensor residual, Dropout);

    /* y[i] = table[ids[i]], or += that. The table may be packed. The backward accumulates.
     * An id of -1 is a row that another rank holds: it reads as zeros, and gets no gradient. */
    void (*gather)(Device *, Tensor y, Tensor table, Tensor ids, bool accumulate);
    void (*gather_backward)(Device *, Tensor dtable, Tensor dy, Tensor ids);

    /* y = x w' + bias + residual, the last two optional; a head's y is F32. Padding is written as
     * zeros and must be zeros in dy. `prepare_linear`, which is optional, does ahead of time what
     * the first product of these shapes would; it reads no tensor. */
    void (*prepare_linear)(Device *, Tensor y, Tensor w, Tensor bias, Tensor residual);
    void (*linear)(Device *, Tensor y, Tensor x, Tensor w, Tensor bias, Tensor residual);
    void (*linear_backward)(Device *, Gradient dx, Gradient dw, Gradient dbias, Tensor dy, Tensor x,
                            Tensor w);

    /* Columns outside the groups are left alone. */
    void (*norm)(Device *, Tensor y, Tensor x, Tensor w, Tensor bias, Norm);
    void (*norm_backward)(Device *, Gradient dx, Gradient dw, Gradient dbias, Tensor dy, Tensor x,
                          Tensor w, Norm);

    /* y = f(x), or f(gate) * up if x = [gate, up] is twice as wide. dx is overwritten. */
    void (*activate)(Device *, Tensor y, Tensor x, Activation);
    void (*activate_backward)(Device *, Tensor dx, Tensor dy, Tensor x, Activation);

    /* angles[i] = [cos, sin] of positions[i] * frequencies. `rotate` turns the query and key heads
     * in place, pairing their halves; its inverse is its backward. */
    void (*rotary_angles)(Device *, Tensor angles, Tensor positions, Tensor frequencies);
    void (*rotate)(Device *, Tensor qkv, Tensor angles, Heads, bool inverse);

    /* log_sum, [rows, query heads], is optional in the forward. dqkv is overwritten. */
    void (*attention)(Device *, Tensor y, Tensor log_sum, Tensor qkv, const Attention *);
    void (*attention_backward)(Device *, Tensor dqkv, Tensor dy, Tensor y, Tensor log_sum,
                               Tensor qkv, const Attention *);

    /* All three use softmax(logits[i] * scales[i]). The backward takes a TokenGradient a row;
     * dlogits may be the logits if their types agree. `sample` gives its tokens' stats too.
     * A target of -1 is a token that another rank holds, and its logprob is 0. */
    void (*logprobs)(Device *, Tensor stats, Tensor logits, Tensor scales, Tensor targets);
    void (*logprobs_backward)(Device *, Tensor dlogits, Tensor logits, Tensor scales,
                              Tensor targets, Tensor stats, Tensor dstats);
    void (*sample)(Device *, Tensor ids, Tensor stats, Tensor logits, Tensor scales, Tensor draws,
                   Tensor banned);
    /* Each row's ids.cols largest logits, largest first, and the lowest id first among equals.
     * ids.cols is at most logits.cols and MAX_TOP_K. A NaN counts as the smallest. */
    void (*top_k)(Device *, Tensor ids, Tensor values, Tensor logits);

    /* Soft targets: probs[i, j], F32, belongs to token ids[i, j], or to token j without ids. A
     * row's ids are distinct, or -1 for no token of this rank's. dots[i] is the sum of the probs
     * times their logits. With p = softmax(logits[i] * scales[i]), from the stats of `logprobs`,
     * dlogits[i] += weights[i] * scales[i] * (p - probs[i]); dlogits may not be the logits. */
    void (*soft_dots)(Device *, Tensor dots, Tensor logits, Tensor ids, Tensor probs);
    void (*add_soft_gradient)(Device *, Tensor dlogits, Tensor logits, Tensor scales, Tensor stats,
                              Tensor ids, Tensor probs, Tensor weights);

    /* With p = softmax(logits[i]), F32 and not padded: chosen[i] are the experts that `top_k`
     * gives, and weights[i], F32, their p, over its sum if `renormalizes`. `tally`, F32
     * [2, experts], is optional: the sums of uses[i], I32, over the rows that chose each expert,
     * and of uses[i] * p over all rows. */
    void (*route)(Device *, Tensor chosen, Tensor weights, Tensor tally, Tensor logits, Tensor uses,
                  bool renormalizes);
    /* dlogits is overwritten. With the optional `slopes`, F32 [1, experts], row i's p also has the
     * gradient uses[i] * slopes. */
    void (*route_backward)(Device *, Tensor dlogits, Tensor dweights, Tensor slopes, Tensor logits,
                           Tensor chosen, Tensor uses, bool renormalizes);
    /* y[i] = the sum over j, in order, of weights[i, j] * z[places[i, j]], + residual[i]. A place
     * of -1 adds nothing. The weights, F32, and the residual, which may be y, are optional. The
     * backward needs weights, and each row of z named once; it overwrites, and dz may be z. */
    void (*mix)(Device *, Tensor y, Tensor z, Tensor places, Tensor weights, Tensor residual);
    void (*mix_backward)(Device *, Tensor dz, Tensor dweights, Tensor dy, Tensor z, Tensor places,
                         Tensor weights);

    void (*add_squares)(Device *, Tensor total, Tensor x); /* total is one F64. */
    void (*adamw)(Device *, Tensor w, Tensor dw, Tensor mean, Tensor variance, const Update *);
    void (*sgd)(Device *, Tensor w, Tensor dw, const Update *);
} Kernels;

typedef struct {
    const Kernels *kernels;
    DType dtype;    /* See kernels_compute_in. */
    int threads;    /* On the CPU; 0 is all cores. */
    int gpu;        /* Among those that this process sees. */
    bool may_sleep; /* On a GPU. */
} DeviceSpec;

/* A kernel table with the state that it runs on. One thread uses a device at a time. */
struct Device {
    const Kernels *kernels;
    DType dtype;
    int threads, gpu;
    bool may_sleep;
    bool replaying;   /* A recording stands in for the kernels that are launched now. */
    size_t allocated; /* Bytes given out and not got back. */
    size_t kept;      /* Bytes ever given out that are not scratch. */
    size_t offloaded; /* Bytes of the host's that hold state for it. */
    void *workspace;  /* The back end's own. */
    size_t workspace_bytes;
    Kernels shapes;      /* What `kernels` points at on a shape-only device. */
    Device *planned_for; /* The device that a shape-only one stands in for, if it exists. */
};

extern const Kernels reference_kernels; /* Plain loops in double precision, row-major weights. */
/* These give identical bits. */
extern const Kernels portable_kernels, avx2_kernels, avx512_kernels, avx512_bf16_kernels;
