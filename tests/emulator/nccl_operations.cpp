/* NCCL's operations. Each is work on a stream, which blocks until the peers do theirs. */
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdio.h>

#include <utility>

#include "tests/emulator/faults.h"
#include "tests/emulator/nccl_communicator.h"
#include "tests/emulator/regions.h"
#include "tests/emulator/stream.h"

using namespace emulator;

struct Operation {
    const char *call;
    const void *from;
    void *to;
    size_t count;
    ncclDataType_t type;
    bool scatters, gathers; /* Whether `from`, and `to`, has `count` elements for each rank. */
};

struct Group {
    int depth;
    ncclComm_t comm;
    cudaStream_t stream;
    std::vector<Letter> letters;
};
static Group group;

static size_t width_of(ncclDataType_t type)
{
    switch (type) {
    case ncclUint8: return 1;
    case ncclFloat16:
    case ncclBfloat16: return 2;
    case ncclFloat64: return 8;
    default: return 4;
    }
}

static Label label_of(const Clique &clique, const char *call, ncclDataType_t type, size_t count)
{
    Label label = {"", size_t(clique.number), type, count * width_of(type)};
    snprintf(label.call, sizeof label.call, "%s", call);
    return label;
}

static void check_buffer(const Clique &clique, const char *call, const void *data, size_t bytes)
{
    if (!is_device_range(data, bytes, 1U << clique.gpu))
        fault("%s was given %zu bytes that are not all memory of GPU %d", call, bytes, clique.gpu);
}

static ncclResult_t launch_later(ncclComm_t comm, cudaStream_t stream, const char *call,
                                 const std::function<void()> &work)
{
    return continue_later(comm, [=] {
        return enqueue(stream, call, work) ? refuse(ncclUnhandledCudaError, "a wrong stream")
                                           : ncclSuccess;
    });
}

template <typename T, typename Add>
static void add_as(char *sum, const char *term, size_t n, Add add)
{
    for (size_t i = 0; i < n; i++)
        reinterpret_cast<T *>(sum)[i] =
            add(reinterpret_cast<T *>(sum)[i], reinterpret_cast<const T *>(term)[i]);
}

/* As on a ring, every partial sum is rounded to the type. */
static void add_to(char *sum, const char *term, size_t n, ncclDataType_t type)
{
    if (type == ncclBfloat16)
        add_as<__nv_bfloat16>(sum, term, n, [](auto a, auto b) {
            return __float2bfloat16_rn(__bfloat162float(a) + __bfloat162float(b));
        });
    else if (type == ncclFloat16)
        add_as<__half>(sum, term, n, [](auto a, auto b) {
            return __float2half_rn(__half2float(a) + __half2float(b));
        });
    else if (type == ncclFloat32)
        add_as<float>(sum, term, n, std::plus<>());
    else if (type == ncclFloat64)
        add_as<double>(sum, term, n, std::plus<>());
    else if (type == ncclInt32)
        add_as<uint32_t>(sum, term, n, std::plus<>());
    else
        add_as<uint8_t>(sum, term, n, std::plus<>());
}

/* As on a ring, the rank that a sum starts at depends on its place in the buffer. */
static void add_up(const Clique &clique, const Operation &op, const std::vector<char> &arrived)
{
    size_t ranks = clique.members.size(), width = width_of(op.type);
    for (size_t part = 0; part < ranks; part++) {
        size_t first = op.count * part / ranks, n = op.count * (part + 1) / ranks - first;
        size_t last_rank = op.scatters ? clique.rank : part;
        char *sum = static_cast<char *>(op.to) + first * width;
        for (size_t step = 1; step <= ranks && n; step++) {
            const char *term = &arrived[((last_rank + step) % ranks * op.count + first) * width];
            if (step == 1)
                memcpy(sum, term, n * width);
            else
                add_to(sum, term, n, op.type);
        }
    }
}

static void run(const Clique &clique, const Operation &op)
{
    Label label = label_of(clique, op.call, op.type, op.count);
    std::vector<char> arrived(label.bytes * clique.members.size());
    std::vector<Letter> letters;
    for (size_t peer = 0; peer < clique.members.size(); peer++) {
        const char *sent = static_cast<const char *>(op.from) + op.scatters * peer * label.bytes;
        letters.push_back({clique.members[peer], true, const_cast<char *>(sent), label});
        letters.push_back({clique.members[peer], false, &arrived[peer * label.bytes], label});
    }
    if (!deliver(*clique.board, clique.members[clique.rank], letters, clique.aborted))
        return;
    if (op.gathers)
        memcpy(op.to, arrived.data(), arrived.size());
    else
        add_up(clique, op, arrived);
}

static ncclResult_t start(const Operation &op, ncclComm_t comm, cudaStream_t stream)
{
    if (ncclResult_t result = check_ready(comm))
        return result;
    if (group.depth)
        fault("%s in a group is not emulated", op.call);
    if (!op.count)
        return ncclSuccess;
    const Clique &clique = *comm->clique;
    size_t part = op.count * width_of(op.type), all = part * clique.members.size();
    size_t from_bytes = op.scatters ? all : part, to_bytes = op.gathers ? all : part;
    check_buffer(clique, op.call, op.from, from_bytes);
    check_buffer(clique, op.call, op.to, to_bytes);
    const char *from = static_cast<const char *>(op.from), *to = static_cast<char *>(op.to);
    size_t own = clique.rank * part;
    bool in_place =
        !(op.scatters && op.gathers) && from + op.scatters * own == to + op.gathers * own;
    if (!in_place && from < to + to_bytes && to < from + from_bytes)
        fault("%s was given buffers that overlap, and not in place", op.call);
    return launch_later(comm, stream, op.call, [op, kept = comm->clique] { run(*kept, op); });
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t, ncclComm_t comm, cudaStream_t stream)
{
    return start({"ncclAllReduce", from, to, count, type, false, false}, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type,
                               ncclRedOp_t, ncclComm_t comm, cudaStream_t stream)
{
    return start({"ncclReduceScatter", from, to, count, type, true, false}, comm, stream);
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream)
{
    return start({"ncclAllGather", from, to, count, type, false, true}, comm, stream);
}

ncclResult_t ncclAlltoAll(const void *from, void *to, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream)
{
    return start({"ncclAlltoAll", from, to, count, type, true, true}, comm, stream);
}

ncclResult_t ncclGroupStart()
{
    group.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd()
{
    if (!group.depth)
        return refuse(ncclInvalidUsage, "not in a group");
    if (--group.depth || !group.comm)
        return ncclSuccess;
    Group ended = std::exchange(group, {});
    return launch_later(ended.comm, ended.stream, "ncclSend or ncclRecv",
                        [letters = ended.letters, kept = ended.comm->clique] {
                            deliver(*kept->board, kept->members[kept->rank], letters,
                                    kept->aborted);
                        });
}

static ncclResult_t post(void *data, size_t count, ncclDataType_t type, int peer, bool is_sent,
                         ncclComm_t comm, cudaStream_t stream)
{
    if (ncclResult_t result = check_ready(comm))
        return result;
    const Clique &clique = *comm->clique;
    if (peer < 0 || size_t(peer) >= clique.members.size())
        return refuse(ncclInvalidArgument, "no such peer");
    if (group.comm && (group.comm != comm || group.stream != stream))
        fault("only groups of one communicator and stream are emulated");
    Label label = label_of(clique, "ncclSend or ncclRecv", type, count);
    check_buffer(clique, label.call, data, label.bytes);
    ncclGroupStart();
    group.comm = comm;
    group.stream = stream;
    group.letters.push_back({clique.members[peer], is_sent, data, label});
    return ncclGroupEnd();
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return post(const_cast<void *>(from), count, type, peer, true, comm, stream);
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return post(to, count, type, peer, false, comm, stream);
}
