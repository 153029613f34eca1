/* Loading the MPI and NCCL modules. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/collectives_module.h"
#include "kernels/device.h"
#include "kernels/gpus.h"
#include "kernels/modules.h"

static const char MPI_MODULE[] = "libtroupe_mpi.so";
static const char INSTALL_MPI[] = "install MPI (`apt install mpich libmpich-dev`)";
static const char INSTALL_NCCL[] = "install NCCL 2.28 or newer";

static const CollectivesModule *mpi, *nccl; /* Once loaded. */

static Status adopt(const CollectivesModule **out, void *library, const char *path, ModuleHost host,
                    Error *err)
{
    const CollectivesModule *module = dlsym(library, COLLECTIVES_MODULE_SYMBOL);
    if (!module || module->table_bytes != sizeof(Collectives) ||
        !string_is(module->version, TROUPE_VERSION))
        return bad_input(err, "%s is not a module of this build; install all from one build", path);
    host.progress = &kernel_launches;
    module->prepare(host);
    *out = module;
    return OK;
}

static Status load_mpi(const CollectivesModule **out, Error *err)
{
    Path path;
    const char *named = getenv("TROUPE_MPI_MODULE");
    if (named && *named)
        snprintf(path.text, sizeof path.text, "%s", named);
    else if (!module_find(&path, MPI_MODULE))
        return bad_input(err,
                         "a sharded actor on the CPU needs MPI, and this build has no MPI module "
                         "(%s); %s and build again",
                         MPI_MODULE, INSTALL_MPI);
    /* As it loads, UCX, which an MPI may use, would take over signals and patch the C library. */
    setenv("UCX_ERROR_SIGNALS", "", false);
    setenv("UCX_DEBUG_SIGNO", "0", false);
    setenv("UCX_MEM_EVENTS", "no", false);
    void *library = dlopen(path.text, RTLD_NOW | RTLD_GLOBAL); /* Open MPI's plugins need it. */
    if (!library)
        return bad_input(err, "cannot load the MPI module: %s; %s", dlerror(), INSTALL_MPI);
    return adopt(out, library, path.text, (ModuleHost){0}, err);
}

static Status load_nccl(const CollectivesModule **out, Error *err)
{
    const Gpus *gpus = gpus_find();
    if (!gpus->kernels)
        return bad_input(err, "%s", gpus->problem.message);
    /* Beside the CUDA module, whose streams it uses. */
    const char *slash = strrchr(gpus->module, '/');
    Path path;
    snprintf(path.text, sizeof path.text, "%.*s%s", slash ? (int)(slash + 1 - gpus->module) : 0,
             gpus->module, gpus->cuda->nccl_module);
    if (slash && !is_file(path.text))
        return bad_input(err,
                         "a sharded actor on GPUs needs NCCL, and this build has no NCCL module "
                         "(%s); %s with its header and build again",
                         gpus->cuda->nccl_module, INSTALL_NCCL);
    void *library = dlopen(path.text, RTLD_NOW);
    if (!library)
        return bad_input(err,
                         "cannot load the NCCL module: %s; %s, or add its folder to "
                         "LD_LIBRARY_PATH",
                         dlerror(), INSTALL_NCCL);
    ModuleHost host = {.side_streams = gpus->cuda->side_streams,
                       .ranks_share_gpu = ranks_may_share_gpu()};
    return adopt(out, library, path.text, host, err);
}

Status collectives_find(const Collectives **out, const Kernels *kernels, Error *err)
{
    bool on_gpu = string_is(kernels->name, "cuda");
    if (on_gpu && !nccl)
        TRY(load_nccl(&nccl, err));
    if (!on_gpu && !mpi)
        TRY(load_mpi(&mpi, err));
    *out = (on_gpu ? nccl : mpi)->collectives;
    return OK;
}

Status mpi_launch_find(const MpiLaunch **out, Error *err)
{
    if (!mpi)
        TRY(load_mpi(&mpi, err));
    *out = mpi->launch;
    return OK;
}
