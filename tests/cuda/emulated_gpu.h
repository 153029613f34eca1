/* The CUDA back end's real source on the emulator. */
#pragma once

#include <stdlib.h>

#include "kernels/device.h"
#include "kernels/gpus.h"
#include "tests/unit.h"

static inline const Kernels *emulated_kernels(void)
{
    setenv("TROUPE_CUDA_MODULE", EMULATED_MODULE, true);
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
