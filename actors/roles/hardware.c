#include "actors/roles/hardware.h"

#include "kernels/gpus.h"

Status hardware_settle(Placement *p, const char *section, Error *err)
{
    if (p->device == DEVICE_AUTO)
        p->device = gpus_find()->kernels ? DEVICE_CUDA : DEVICE_CPU;
    if (p->device == DEVICE_CUDA && !gpus_find()->kernels)
        return bad_input(err, "%sdevice is cuda, but %s", section, gpus_find()->problem.message);
    if (p->precision == PRECISION_AUTO)
        p->precision = p->device == DEVICE_CUDA ? PRECISION_BF16 : PRECISION_FP32;
    if (p->device == DEVICE_CPU && p->precision != PRECISION_FP32)
        return bad_input(err, "%sprecision: the CPU computes only in fp32", section);
    return OK;
}

Status hardware_open(Device **out, const Placement *p, Error *err)
{
    DeviceSpec spec = {.dtype = p->precision == PRECISION_BF16   ? BF16
                                : p->precision == PRECISION_FP16 ? F16
                                                                 : F32,
                       .threads = p->threads};
    if (p->device == DEVICE_CUDA)
        spec.kernels = gpus_find()->kernels;
    else
        TRY(cpu_kernels(&spec.kernels, err));
    return device_open(out, spec, err);
}
