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

cpu_set_t all_places(void)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (int place = 0; place < omp_get_num_places(); place++) {
        int *ids = NEW(int, omp_get_place_num_procs(place));
        omp_get_place_proc_ids(place, ids);
        for (int i = 0; i < omp_get_place_num_procs(place); i++)
            CPU_SET(ids[i], &cpus);
        free(ids);
    }
    return cpus;
}

static const Kernels *const fastest_first[] = {
#ifdef __x86_64__
    &avx512_bf16_kernels, &avx512_kernels,    &avx2_kernels,
#endif
    &portable_kernels,    &reference_kernels,
};

bool kernels_supported(const Kernels *kernels)
{
#ifdef __x86_64__
    if (kernels == &avx512_bf16_kernels)
        return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512bf16");
    if (kernels == &avx512_kernels)
        return __builtin_cpu_supports("avx512f");
    if (kernels == &avx2_kernels)
        return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#endif
    return kernels != NULL;
}

bool kernels_compute_in(const Kernels *kernels, DType dtype)
{
    for (size_t i = 0; i < LENGTH(fastest_first); i++)
        if (kernels == fastest_first[i])
            return dtype == F32 || (dtype == BF16 && kernels != &reference_kernels);
    return true;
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
                     "avx512_bf16, avx512, avx2, portable or reference",
                     wanted);
}

Status device_open(Device **out, DeviceSpec spec, Error *err)
{
    Device *device = NEW(Device, 1);
    *device = (Device){.kernels = spec.kernels,
                       .dtype = spec.dtype,
                       .threads = spec.threads > 0 ? spec.threads : available_cores(),
                       .gpu = spec.gpu,
                       .may_sleep = spec.may_sleep};
    Status status = spec.kernels->start ? spec.kernels->start(device, err) : OK;
    if (status)
        device_destroy(device);
    *out = status ? NULL : device;
    return status;
}

Device *device_create(const Kernels *cpu, int threads)
{
    Device *device;
    Error err;
    device_open(&device, (DeviceSpec){cpu, F32, threads}, &err);
    assert(device);
    return device;
}

Device *device_create_shapes(const Kernels *kernels, DType dtype)
{
    Device *device = NEW(Device, 1);
    device->shapes = (Kernels){.name = "shapes",
                               .shapes_only = true,
                               .packed_size = kernels->packed_size,
                               .page_size = kernels->page_size,
                               .logit_multiple = kernels->logit_multiple,
                               .micro_batch_tokens = kernels->micro_batch_tokens,
                               .head_rows = kernels->head_rows,
                               .staging_bytes = kernels->staging_bytes,
                               .max_head_width = kernels->max_head_width,
                               .widens_weights = kernels->widens_weights,
                               .own_bytes = kernels->own_bytes};
    device->kernels = &device->shapes;
    device->dtype = dtype;
    return device;
}

void device_destroy(Device *device)
{
    if (device && device->kernels->stop)
        device->kernels->stop(device);
    free(device);
}

Status device_finish(Device *device, Error *err)
{
    return device->kernels->finish ? device->kernels->finish(device, err) : OK;
}

Status device_set_asleep(Device *device, bool asleep, Error *err)
{
    assert(device->may_sleep);
    return device->kernels->set_asleep(device, asleep, err);
}

static Status allocate(Device *device, Tensor *tensor, bool scratch, Error *err)
{
    size_t bytes = tensor_bytes(*tensor);
    if (bytes && !device->kernels->shapes_only &&
        device->kernels->allocate(device, &tensor->data, bytes, scratch, err)) {
        *tensor = (Tensor){0};
        return error_wrap(FAILED, err, "cannot add %.2f GB to the %.2f GB in use",
                          (double)bytes / 1e9, (double)device->allocated / 1e9);
    }
    device->allocated += bytes;
    device->kept += scratch ? 0 : bytes;
    return OK;
}

Status device_allocate(Device *device, Tensor *tensor, Error *err)
{
    return allocate(device, tensor, false, err);
}

Status device_allocate_scratch(Device *device, Tensor *tensor, Error *err)
{
    return allocate(device, tensor, true, err);
}

void device_release(Device *device, Tensor *tensor)
{
    if (tensor->data)
        device->kernels->release(device, tensor->data, tensor_bytes(*tensor));
    if (tensor->data || device->kernels->shapes_only)
        device->allocated -= tensor_bytes(*tensor);
    *tensor = (Tensor){0};
}

Tensor device_packed_shape(const Device *device, int rows, int cols)
{
    size_t size = device->kernels->packed_size(rows, cols);
    return (Tensor){
        .rows = rows, .cols = cols, .size = size, .dtype = device->dtype, .packed = true};
}

Tensor device_logits_shape(const Device *device, DType dtype, int rows, int vocabulary)
{
    Tensor shape = tensor_shape(dtype, rows, ROUND_UP(vocabulary, device->kernels->logit_multiple));
    shape.padding = shape.cols - vocabulary;
    shape.cols = vocabulary;
    return shape;
}

void device_upload(Device *device, Tensor to, const void *host)
{
    if (!device->kernels->shapes_only)
        device->kernels->upload(device, to, host);
}

void device_linear(Device *device, Tensor y, Tensor x, Tensor w, Tensor bias, Tensor residual)
{
    Device *real = device->planned_for;
    if (real && real->kernels->prepare_linear)
        LAUNCH(real, prepare_linear, y, w, bias, residual);
    LAUNCH(device, linear, y, x, w, bias, residual);
}

void device_begin_repeat(Device *device, Recording **recording)
{
    device->replaying = *recording != NULL;
    if (!*recording && device_records(device))
        device->kernels->begin_recording(device);
}

void device_end_repeat(Device *device, Recording **recording)
{
    device->replaying = false;
    if (!*recording && device_records(device))
        *recording = device->kernels->end_recording(device);
    if (*recording)
        LAUNCH(device, replay, *recording);
}

void device_forget(Device *device, Recording **recording)
{
    if (*recording)
        device->kernels->forget(device, *recording);
    *recording = NULL;
}
