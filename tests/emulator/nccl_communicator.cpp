#include "tests/emulator/nccl_communicator.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <string>

#include "tests/emulator/faults.h"
#include "tests/emulator/machine.h"

using namespace emulator;

struct Address {
    pid_t process;
    int file;
};

static std::set<ncclComm_t> living;
static const char *last_problem = "";

static void check_living(ncclComm_t comm)
{
    if (!living.count(comm))
        fault("a call on a communicator that does not exist, or no longer");
}

namespace emulator
{

ncclResult_t refuse(ncclResult_t result, const char *why)
{
    last_problem = why;
    return result;
}

ncclResult_t check_ready(ncclComm_t comm)
{
    check_living(comm);
    if (comm->state == ncclInProgress)
        fault("a call on a communicator whose last one is still in progress");
    if (comm->finalized)
        fault("a call on a communicator that has been finalized");
    return comm->state;
}

ncclResult_t continue_later(ncclComm_t comm, std::function<ncclResult_t()> step)
{
    comm->step = std::move(step);
    comm->polls = 0;
    return comm->state = ncclInProgress;
}

} // namespace emulator

ncclResult_t ncclGetVersion(int *version)
{
    *version = 22809;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    switch (result) {
    case ncclSuccess: return "no error";
    case ncclUnhandledCudaError: return "unhandled CUDA error";
    case ncclSystemError: return "system error";
    case ncclInvalidArgument: return "invalid argument";
    case ncclInvalidUsage: return "invalid usage";
    default: return "in progress";
    }
}

const char *ncclGetLastError(ncclComm_t)
{
    return last_problem;
}

/* NCCL_HOSTID is read once, at the first call that needs it. */
static size_t own_host()
{
    static const size_t host =
        std::hash<std::string>()(getenv("NCCL_HOSTID") ? getenv("NCCL_HOSTID") : "");
    return host;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    own_host();
    Address address = {getpid(), memfd_create("emulated NCCL", MFD_CLOEXEC)};
    if (ftruncate(address.file, sizeof(Switchboard)))
        return refuse(ncclSystemError, "cannot create shared memory");
    /* Real ids hold any bytes, so this one must not pass for text either. */
    memset(id, 0xFF, sizeof *id);
    memcpy(id, &address, sizeof address);
    return ncclSuccess;
}

static std::shared_ptr<Switchboard> open_board(Address address)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", address.process, address.file);
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return nullptr;
    void *data = mmap(nullptr, sizeof(Switchboard), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (data == MAP_FAILED)
        fault("cannot map %s: %m", path);
    return {static_cast<Switchboard *>(data), [address](Switchboard *board) {
                munmap(board, sizeof *board);
                if (address.process == getpid())
                    close(address.file);
            }};
}

static ncclComm_t create(const std::shared_ptr<Switchboard> &board, int number, int gpu,
                         const std::vector<int> &members, int own)
{
    int rank = int(std::find(members.begin(), members.end(), own) - members.begin());
    auto *comm =
        new ncclComm{std::shared_ptr<Clique>(new Clique{board, number, rank, gpu, members})};
    living.insert(comm);
    return comm;
}

static Seat &take_seat(const Clique &clique, int number)
{
    if (number >= MOST_COMMUNICATORS)
        fault("at most %d communicators are emulated", MOST_COMMUNICATORS);
    Seat &seat = clique.board->seats[number][clique.rank];
    if (seat.taken)
        fault("two processes are rank %d, or an id is used twice", clique.rank);
    return seat;
}

static bool all_say(const Clique &clique, int number, std::atomic<bool> Seat::*flag)
{
    return std::all_of(clique.members.begin(), clique.members.end(), [&](int member) {
        return (clique.board->seats[number][member].*flag).load();
    });
}

static ncclResult_t meet(const Clique &clique)
{
    if (!all_say(clique, 0, &Seat::taken))
        return ncclInProgress;
    const Seat *seats = clique.board->seats[0];
    for (int a : clique.members) {
        if (seats[a].size != int(clique.members.size()))
            return refuse(ncclInvalidUsage, "the ranks disagree on their number");
        for (int b = 0; b < a; b++)
            if (seats[a].gpu == seats[b].gpu && seats[a].host == seats[b].host)
                return refuse(ncclInvalidUsage, "Duplicate GPU detected");
    }
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *out, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    *out = nullptr;
    if (!config || config->size != sizeof *config || config->blocking)
        fault("only non-blocking communicators are emulated");
    if (size > MOST_RANKS || rank < 0 || rank >= size || id.internal[127] != char(0xFF))
        return refuse(ncclInvalidArgument, "no such rank or id");
    Address address;
    memcpy(&address, &id, sizeof address);
    std::shared_ptr<Switchboard> board = open_board(address);
    if (!board)
        return refuse(ncclSystemError, "the id's process cannot be reached");
    std::vector<int> members(size);
    std::iota(members.begin(), members.end(), 0);
    ncclComm_t comm = *out = create(board, 0, current_gpu(), members, rank);
    Seat &seat = take_seat(*comm->clique, 0);
    seat.size = size;
    seat.gpu = current_gpu();
    seat.host = own_host();
    seat.taken = true;
    return continue_later(comm, [comm] { return meet(*comm->clique); });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int colour, int key, ncclComm_t *out,
                           ncclConfig_t *config)
{
    if (ncclResult_t result = check_ready(comm))
        return result;
    if (config || colour < 0 || comm->clique->number)
        fault("only splits of the first communicator, with colours and no config, are emulated");
    *out = nullptr;
    int number = ++comm->splits;
    Seat &seat = take_seat(*comm->clique, number);
    seat.colour = colour;
    seat.key = key;
    seat.taken = true;
    return continue_later(comm, [=] {
        const Clique &parent = *comm->clique;
        if (!all_say(parent, number, &Seat::taken))
            return ncclInProgress;
        const Seat *seats = parent.board->seats[number];
        std::vector<int> members;
        std::copy_if(parent.members.begin(), parent.members.end(), std::back_inserter(members),
                     [&](int member) { return seats[member].colour == colour; });
        std::stable_sort(members.begin(), members.end(),
                         [&](int a, int b) { return seats[a].key < seats[b].key; });
        *out = create(parent.board, number, parent.gpu, members, parent.rank);
        return ncclSuccess;
    });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count)
{
    ncclResult_t result = check_ready(comm);
    *count = int(comm->clique->members.size());
    return result;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state)
{
    check_living(comm);
    if (comm->state == ncclInProgress && comm->polls++)
        comm->state = comm->step();
    *state = comm->state;
    return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    if (ncclResult_t result = check_ready(comm))
        return result;
    const Clique &clique = *comm->clique;
    comm->finalized = true;
    clique.board->seats[clique.number][clique.members[clique.rank]].finalized = true;
    return continue_later(comm, [&clique] {
        return all_say(clique, clique.number, &Seat::finalized) ? ncclSuccess : ncclInProgress;
    });
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    check_living(comm);
    comm->clique->aborted = true;
    living.erase(comm);
    delete comm;
    return ncclSuccess;
}
