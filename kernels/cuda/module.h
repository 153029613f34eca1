/* What the program and the CUDA module, which it loads when it runs, agree on. Needs no CUDA. */
#pragma once

#include "kernels/kernels.h"

enum { MAX_GPUS = 64, OLDEST_GPU_MAJOR = 8 };

typedef struct {
    char name[256];
    size_t bytes;
    int major, minor; /* Compute capability. */
} GpuInfo;

typedef struct {
    int count;
    GpuInfo gpus[MAX_GPUS];
    int driver, runtime, cublas; /* Versions, as the libraries number them. */
} GpuList;

/* A second stream on a GPU, for transfers that overlap its kernels. They are numbered from 1.
 * A failure shows in the device's `finish`. */
typedef struct SideStream SideStream;
typedef struct {
    SideStream *(*open)(Device *); /* Makes its GPU the current one, as `begin` does. */
    void (*close)(SideStream *);
    /* Returns a cudaStream_t that comes after the kernels launched so far; NULL after a failure. */
    void *(*begin)(SideStream *);
    int64_t (*end)(SideStream *);
    void (*hold_kernels)(SideStream *, int64_t transfer); /* Later ones, until it has ended. */
    void (*synchronize)(SideStream *);
    int64_t (*ended)(const SideStream *); /* For any thread; it makes no CUDA call. */
} SideStreams;

typedef struct {
    size_t table_bytes; /* With the version, tells a module of another build. */
    const char *version;
    const Kernels *kernels;
    /* Fills a zeroed list, which may stay empty. Takes no memory on any GPU. */
    Status (*list_gpus)(GpuList *out, Error *err);
    const SideStreams *side_streams;
    const char *nccl_module; /* The name of the file beside this one. */
} CudaModule;

#define CUDA_MODULE_SYMBOL "troupe_cuda_module"

/* A weight is row-major, with rows of zeros that let the head's product be aligned. */
enum { CUDA_ROW_MULTIPLE = 64 };

static inline size_t cuda_packed_size(int rows, int cols)
{
    return size_product(ROUND_UP((size_t)rows, CUDA_ROW_MULTIPLE), (size_t)cols);
}

/* A page is [key head][token][key, value]. */
static inline int cuda_page_size(Heads heads)
{
    return PAGE_TOKENS * 2 * heads.keys * heads.width;
}

/* What NCCL takes on a rank that talks in this many groups: its code, and for each group buffers
 * of 9.2 MiB on up to 32 rings. */
static inline size_t nccl_bytes(int groups)
{
    return (size_t)(1 + groups) * 300 << 20;
}

/* The table's sizes. A process's own bytes are its context, code, graphs and workspaces. */
static inline void cuda_fill_sizes(Kernels *kernels)
{
    kernels->name = "cuda";
    kernels->packed_size = cuda_packed_size;
    kernels->page_size = cuda_page_size;
    kernels->logit_multiple = CUDA_ROW_MULTIPLE;
    kernels->micro_batch_tokens = 16384;
    kernels->head_rows = 4096;
    kernels->staging_bytes = 32 << 20;
    kernels->max_head_width = 128;
    kernels->own_bytes = (size_t)900 << 20;
}
