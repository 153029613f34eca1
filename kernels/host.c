#include "kernels/host.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20, CHUNK_BYTES = 4 << 20 };
enum { COLLAPSE_ADVICE = 25 }; /* MADV_COLLAPSE, which older headers lack. */

/* Untouched pages cost nothing, so planning for the worst case is free until it happens. */
static char *map_on_huge_page(size_t bytes)
{
    size_t length = ROUND_UP(bytes, HUGE_PAGE);
    char *region = mmap(NULL, length + HUGE_PAGE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (region == MAP_FAILED)
        return NULL;
    size_t lead = -(uintptr_t)region % HUGE_PAGE;
    if (lead)
        munmap(region, lead);
    munmap(region + lead + length, HUGE_PAGE - lead);
    madvise(region + lead, length, MADV_HUGEPAGE);
    return region + lead;
}

static void *zeroed_pages(size_t bytes)
{
    if (bytes >= HUGE_PAGE)
        return map_on_huge_page(bytes);
    void *data;
    return posix_memalign(&data, CACHE_LINE, bytes) == 0 ? memset(data, 0, bytes) : NULL;
}

Status host_allocate(Device *device UNUSED, void **out, size_t bytes, bool scratch UNUSED,
                     Error *err)
{
    *out = zeroed_pages(bytes);
    return *out ? OK : failure(err, "out of memory");
}

void host_release(Device *device UNUSED, void *data, size_t bytes)
{
    if (bytes < HUGE_PAGE)
        free(data);
    else
        munmap(data, ROUND_UP(bytes, HUGE_PAGE));
}

void host_stop(Device *device)
{
    if (device->workspace)
        host_release(device, device->workspace, device->workspace_bytes);
}

float *host_workspace(Device *device, size_t floats)
{
    size_t bytes = size_product(floats, sizeof(float));
    if (bytes > device->workspace_bytes) {
        host_stop(device);
        device->workspace_bytes = 2 * bytes;
        device->workspace = zeroed_pages(device->workspace_bytes);
        if (!device->workspace)
            out_of_memory(floats, sizeof(float));
    }
    return device->workspace;
}

/* Most systems give shared memory no huge pages unless told to, which Linux 6.1 allows, and then
 * only where a page is present. */
static void collapse_pages(const volatile char *data, size_t bytes)
{
    for (size_t at = 0; at + HUGE_PAGE <= bytes; at += HUGE_PAGE)
        (void)data[at];
    madvise((void *)data, bytes / HUGE_PAGE * HUGE_PAGE, COLLAPSE_ADVICE);
}

static Status map_shared(SharedMemory *memory, int protection, Error *err)
{
    char *data = map_on_huge_page(memory->bytes);
    if (!data || mmap(data, memory->bytes, protection, MAP_SHARED | MAP_FIXED, memory->handle, 0) ==
                     MAP_FAILED) {
        error_set(err, "cannot map shared memory: %s", strerror(errno));
        if (data)
            munmap(data, ROUND_UP(memory->bytes, HUGE_PAGE));
        close(memory->handle);
        return FAILED;
    }
    madvise(data, memory->bytes, MADV_HUGEPAGE);
    collapse_pages(data, memory->bytes);
    memory->data = data;
    return OK;
}

/* An anonymous file vanishes with its last user however they die, and /dev/shm's size, which
 * containers keep small, does not bound it. */
Status host_share(Device *device UNUSED, SharedMemory *out, size_t bytes, Error *err)
{
    *out = (SharedMemory){.bytes = bytes, .handle = memfd_create("troupe-weights", MFD_CLOEXEC)};
    if (out->handle < 0 || ftruncate(out->handle, (off_t)bytes) != 0) {
        error_set(err, "cannot create %zu bytes of shared memory: %s", bytes, strerror(errno));
        close(out->handle);
        return FAILED;
    }
    snprintf(out->address.text, sizeof out->address.text, "/proc/%d/fd/%d", (int)getpid(),
             out->handle);
    return map_shared(out, PROT_READ | PROT_WRITE, err);
}

Status host_attach(Device *device UNUSED, SharedMemory *out, const SharedAddress *address,
                   size_t bytes, Error *err)
{
    *out = (SharedMemory){.bytes = bytes, .address = *address};
    out->handle = open(address->text, O_RDONLY | O_CLOEXEC);
    if (out->handle < 0)
        return failure(err, "cannot open shared memory %s: %s", address->text, strerror(errno));
    struct stat info;
    if (fstat(out->handle, &info) != 0 || (size_t)info.st_size != bytes) {
        close(out->handle);
        return failure(err, "shared memory %s is not of the expected size", address->text);
    }
    return map_shared(out, PROT_READ, err);
}

void host_detach(Device *device UNUSED, SharedMemory *memory)
{
    if (memory->data) {
        munmap(memory->data, ROUND_UP(memory->bytes, HUGE_PAGE));
        close(memory->handle);
    }
    *memory = (SharedMemory){0};
}

void host_upload(Device *device, Tensor to, const void *host)
{
    host_copy(device, to, tensor_place(to, (void *)host, 0));
}

void host_download(Device *device, void *host, Tensor from)
{
    host_copy(device, tensor_place(from, host, 0), from);
}

void host_checksum(Device *device, uint64_t *host, Tensor x)
{
    size_t bytes = tensor_bytes(x), chunks = CEIL_DIV(bytes, CHUNK_BYTES);
    uint64_t *hashes = NEW(uint64_t, chunks);
    PARALLEL_FOR(device, bytes / 16)
    for (size_t at = 0; at < bytes; at += CHUNK_BYTES)
        hashes[at / CHUNK_BYTES] = XXH3_64bits((char *)x.data + at, MIN(CHUNK_BYTES, bytes - at));
    *host = XXH3_64bits(hashes, chunks * sizeof *hashes);
    free(hashes);
}

void host_zero(Device *device, Tensor x)
{
    size_t bytes = tensor_bytes(x);
    PARALLEL_FOR(device, bytes / 128)
    for (size_t at = 0; at < bytes; at += CHUNK_BYTES)
        memset((char *)x.data + at, 0, MIN(CHUNK_BYTES, bytes - at));
}

void host_copy(Device *device, Tensor to, Tensor from)
{
    size_t bytes = tensor_bytes(to);
    assert(bytes == tensor_bytes(from) && (!bytes || (to.data && from.data)));
    PARALLEL_FOR(device, bytes / 128)
    for (size_t at = 0; at < bytes; at += CHUNK_BYTES)
        memcpy((char *)to.data + at, (char *)from.data + at, MIN(CHUNK_BYTES, bytes - at));
}

static char *cell_of(Tensor x, int row, int col)
{
    return (char *)tensor_rows(x, row, 1).data + (size_t)col * dtype_bytes(x.dtype);
}

void host_copy_columns(Device *device, Tensor to, int to_first, Tensor from, int from_first,
                       int count)
{
    assert(to.dtype == from.dtype && to.rows == from.rows);
    assert(to_first + count <= to.cols && from_first + count <= from.cols);
    size_t bytes = (size_t)count * dtype_bytes(to.dtype);
    if (!bytes)
        return;
    PARALLEL_FOR(device, (size_t)to.rows * bytes / 16)
    for (int row = 0; row < to.rows; row++)
        memcpy(cell_of(to, row, to_first), cell_of(from, row, from_first), bytes);
}

void host_rotary_angles(Device *device, Tensor angles, Tensor positions, Tensor frequencies)
{
    const int32_t *position = positions.data;
    const float *frequency = frequencies.data;
    int half = angles.cols / 2;
    PARALLEL_FOR(device, angles.size * 16)
    for (int row = 0; row < angles.rows; row++) {
        for (int i = 0; i < half; i++) {
            /* Rounded to fp32 first, as in the models' own definition. */
            double angle = (float)position[row] * frequency[i];
            row_of(angles, row)[i] = (float)cos(angle);
            row_of(angles, row)[half + i] = (float)sin(angle);
        }
    }
}
