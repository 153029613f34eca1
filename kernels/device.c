#include "kernels/device.h"

#include <omp.h>
#include <stdlib.h>

#include "base/files.h"

atomic_uint_fast64_t kernel_launches;

int available_cores(void)
{
    int cores = omp_get_max_threads();
    Text limit;
    Error absent;
    if (file_read("/sys/fs/cgroup/cpu.max", 256, &limit, &absent) != OK)
        return cores;
    char *rest;
    long quota = strtol(limit.data, &rest, 10), period = strtol(rest, NULL, 10);
    text_free(&limit);
    return quota > 0 && period > 0 ? (int)MIN(cores, CEIL_DIV(quota, period)) : cores;
}

static const Kernels *const fastest_first[] = {
#ifdef __x86_64__
    &avx512_kernels,
    &avx2_kernels,
#endif
    &portable_kernels,
    &reference_kernels,
};

bool kernels_supported(const Kernels *kernels)
{
#ifdef __x86_64__
    if (kernels == &avx512_kernels)
        return __builtin_cpu_supports("avx512f");
    if (kernels == &avx2_kernels)
        return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#endif
    return kernels != NULL;
}

Status cpu_kernels(const Kernels **out, Error *err)
{
    const char *wanted = getenv("TROUPE_KERNELS");
    for (size_t i = 0; i < LENGTH(fastest_first); i++) {
        *out = fastest_first[i];
        if (kernels_supported(*out) && (!wanted || !*wanted || string_is(wanted, (*out)->name)))
            return OK;
    }
    return bad_input(err,
                     "TROUPE_KERNELS=%s is unknown or beyond this processor; unset it, or choose "
                     "avx512, avx2, portable or reference",
                     wanted);
}

Device *device_create(const Kernels *kernels, int threads)
{
    Device *device = NEW(Device, 1);
    device->kernels = kernels;
    device->threads = threads > 0 ? threads : available_cores();
    if (kernels->start)
        kernels->start(device);
    return device;
}

Device *device_create_shapes(const Kernels *kernels)
{
    Device *device = NEW(Device, 1);
    device->shapes = (Kernels){.name = "shapes",
                               .shapes_only = true,
                               .packed_size = kernels->packed_size,
                               .page_size = kernels->page_size};
    device->kernels = &device->shapes;
    return device;
}

void device_destroy(Device *device)
{
    if (device && device->workspace)
        device->kernels->release(device->workspace, device->workspace_bytes);
    free(device);
}

Status device_allocate(Device *device, Tensor *tensor, Error *err)
{
    size_t bytes = tensor_bytes(*tensor);
    if (bytes && !device->kernels->shapes_only) {
        tensor->data = device->kernels->allocate(bytes);
        if (!tensor->data) {
            *tensor = (Tensor){0};
            return failure(err, "out of memory: cannot add %.2f GB to the %.2f GB in use",
                           (double)bytes / 1e9, (double)device->allocated / 1e9);
        }
    }
    device->allocated += bytes;
    return OK;
}

void device_release(Device *device, Tensor *tensor)
{
    if (tensor->data)
        device->kernels->release(tensor->data, tensor_bytes(*tensor));
    if (tensor->data || device->kernels->shapes_only)
        device->allocated -= tensor_bytes(*tensor);
    *tensor = (Tensor){0};
}

Tensor device_packed_shape(const Device *device, int rows, int cols)
{
    size_t size = device->kernels->packed_size(rows, cols);
    return (Tensor){.rows = rows, .cols = cols, .size = size, .dtype = F32, .packed = true};
}
