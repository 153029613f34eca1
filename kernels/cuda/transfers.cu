/* Between host and GPU, through pinned memory. An upload does not wait; a download does. */
#include <string.h>

#include "kernels/cuda/entries.cuh"

void cuda_upload(Device *device, Tensor to, const void *host)
{
    Gpu &gpu = gpu_of(device);
    for (size_t done = 0, total = tensor_bytes(to), n; done < total && !gpu.failed; done += n) {
        n = MIN(total - done, STAGING_BYTES);
        if (gpu.staged + n > STAGING_BYTES)
            synchronize(gpu);
        char *staged = gpu.staging + gpu.staged;
        gpu.staged += ROUND_UP(n, 256);
        memcpy(staged, static_cast<const char *>(host) + done, n);
        check(gpu,
              cudaMemcpyAsync(static_cast<char *>(to.data) + done, staged, n,
                              cudaMemcpyHostToDevice, gpu.stream),
              "uploading");
    }
}

void cuda_download(Device *device, void *host, Tensor from)
{
    Gpu &gpu = gpu_of(device);
    assert(gpu.launches == gpu.stream);
    size_t total = tensor_bytes(from);
    for (size_t done = 0, n; done < total && !gpu.failed; done += n) {
        n = MIN(total - done, STAGING_BYTES);
        check(gpu,
              cudaMemcpyAsync(gpu.staging, static_cast<char *>(from.data) + done, n,
                              cudaMemcpyDeviceToHost, gpu.stream),
              "downloading");
        synchronize(gpu);
        memcpy(static_cast<char *>(host) + done, gpu.staging, n);
    }
    if (gpu.failed && total)
        memset(host, 0, total);
}

/* Calls move(part of the weight, room for it in fp32, offset on the host) for some rows. */
template <typename Move>
static void in_pieces(Device *device, Tensor weight, int first, int count, Move move)
{
    size_t start = size_t(first) * size_t(weight.cols), total = size_t(count) * size_t(weight.cols);
    for (size_t done = 0, n; done < total; done += n) {
        n = MIN(total - done, WORKSPACE_BYTES / sizeof(float));
        Tensor part = tensor_place(tensor_shape(weight.dtype, 1, int(n)), weight.data,
                                   (start + done) * dtype_bytes(weight.dtype));
        Tensor wide = tensor_place(tensor_retyped(part, F32), gpu_of(device).workspace, 0);
        move(part, weight.dtype == F32 ? part : wide, done);
    }
}

void cuda_import_rows(Device *device, Tensor weight, int first, int count, const float *host)
{
    in_pieces(device, weight, first, count, [&](Tensor part, Tensor wide, size_t offset) {
        cuda_upload(device, wide, host + offset);
        if (wide.data != part.data)
            cuda_copy(device, part, wide);
    });
}

void cuda_export_rows(Device *device, float *host, Tensor weight, int first, int count)
{
    in_pieces(device, weight, first, count, [&](Tensor part, Tensor wide, size_t offset) {
        if (wide.data != part.data)
            cuda_copy(device, wide, part);
        cuda_download(device, host + offset, wide);
    });
}
