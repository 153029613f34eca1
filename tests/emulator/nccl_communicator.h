/* NCCL's communicators, between processes. Only non-blocking ones are emulated, and each call is
 * in progress for as long as the documentation lets it be. A dead peer is never reported. */
#pragma once

#include <nccl.h>

#include <functional>
#include <memory>

#include "tests/emulator/wires.h"

namespace emulator
{

/* What work on a stream needs; it outlives an abort. */
struct Clique {
    std::shared_ptr<Switchboard> board;
    int number, rank, gpu;
    std::vector<int> members; /* On the switchboard. */
    std::atomic<bool> aborted;
};

/* Keeps the text for ncclGetLastError. */
ncclResult_t refuse(ncclResult_t result, const char *why);
/* Whether the communicator takes a call now. */
ncclResult_t check_ready(ncclComm_t comm);
/* ncclCommGetAsyncError calls `step`, from the second time on, until that is not in progress. */
ncclResult_t continue_later(ncclComm_t comm, std::function<ncclResult_t()> step);

} // namespace emulator

struct ncclComm {
    std::shared_ptr<emulator::Clique> clique;
    ncclResult_t state;
    std::function<ncclResult_t()> step;
    int polls, splits;
    bool finalized;
};
