/* The CUDA back end's real source on the emulator. */
#pragma once

#include <libgen.h>
#include <stdlib.h>

#include "base/files.h"
#include "kernels/device.h"
#include "kernels/gpus.h"
#include "tests/unit.h"

static inline const Kernels *emulated_kernels(void)
{
#ifndef __x86_64__
    skip(); /* The emulator is not built. */
#endif
    char *program = realpath("/proc/self/exe", NULL);
    Path module = path_join(dirname(program), "libtroupe_cuda_emulated.so");
    free(program);
    setenv("TROUPE_CUDA_MODULE", module.text, true);
    const Gpus *gpus = gpus_find();
    if (!gpus->kernels)
        fail_msg("%s", gpus->problem.message);
    return gpus->kernels;
}

static inline Device *emulated_device(DType dtype)
{
    Error err;
    Device *device = NULL;
    assert_ok(device_open(&device, (DeviceSpec){emulated_kernels(), dtype}, &err));
    return device;
}
