#include "kernels/gpus.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/modules.h"

static const char MODULE_NAME[] = "libtroupe_cuda.so";

static Status find_own_module(Gpus *gpus, Error *err)
{
    Path path;
    if (module_find(&path, MODULE_NAME)) {
        memcpy(gpus->module, path.text, sizeof path.text);
        return OK;
    }
    return bad_input(err,
                     "this build has no CUDA module (%s); build again with the CUDA toolkit's nvcc "
                     "on PATH",
                     MODULE_NAME);
}

static Status choose_module(Gpus *gpus, Error *err)
{
    const char *named = getenv("TROUPE_CUDA_MODULE");
    gpus->expected = true;
    if (named && *named) {
        snprintf(gpus->module, sizeof gpus->module, "%s", named);
        return OK;
    }
    Status status = find_own_module(gpus, err);
    /* Asked first, so that a machine without a GPU never pays for loading cuBLASLt. */
    gpus->expected = dlopen("libcuda.so.1", RTLD_NOW) != NULL;
    if (!gpus->expected)
        return bad_input(err,
                         "no NVIDIA driver was found (libcuda.so.1); install one, or start the "
                         "container with its GPUs, as `docker run --gpus all` does");
    return status;
}

static Status load(Gpus *gpus, Error *err)
{
    TRY(choose_module(gpus, err));
    void *library = dlopen(gpus->module, RTLD_NOW);
    if (!library) {
        const char *cause = dlerror();
        return bad_input(
            err, "cannot load the CUDA module: %s%s", cause,
            strstr(cause, "libcublas")
                ? "; install cuBLAS of that version, or add its folder to LD_LIBRARY_PATH"
                : "");
    }
    const CudaModule *module = dlsym(library, CUDA_MODULE_SYMBOL);
    if (!module || module->table_bytes != sizeof(Kernels) ||
        !string_is(module->version, TROUPE_VERSION))
        return bad_input(err,
                         "%s is not the CUDA module of this build; install both from one build",
                         gpus->module);
    TRY(module->list_gpus(&gpus->list, err));
    gpus->expected = gpus->list.count > 0;
    if (!gpus->expected)
        return bad_input(
            err, "the NVIDIA driver shows no GPU; check `nvidia-smi` and CUDA_VISIBLE_DEVICES");
    gpus->cuda = module;
    gpus->kernels = module->kernels;
    return OK;
}

const Gpus *gpus_find(void)
{
    static Gpus gpus;
    static bool looked;
    if (looked)
        return &gpus;
    looked = true;
    load(&gpus, &gpus.problem);
    gpus.expected &= !string_is(getenv("CUDA_VISIBLE_DEVICES"), "");
    return &gpus;
}

bool ranks_may_share_gpu(void)
{
    return string_is(getenv("TROUPE_RANKS_SHARE_GPU"), "1");
}

Kernels cuda_shapes(void)
{
    Kernels sizes = {0};
    cuda_fill_sizes(&sizes);
    return sizes;
}
