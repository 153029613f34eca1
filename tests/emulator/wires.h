/* The memory that the ranks of one NCCL id share, and messages through it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <atomic>
#include <vector>

namespace emulator
{

constexpr int MOST_RANKS = 16, MOST_COMMUNICATORS = 16;
constexpr size_t WIRE_BYTES = 64 << 10;

/* What a rank has said of itself in one communicator. */
struct Seat {
    std::atomic<bool> taken, finalized;
    int size, colour, key;
    int gpu;
    size_t host;
};

/* A ring of bytes from one rank to another. All communicators share it, as they do a stream. */
struct Wire {
    std::atomic<size_t> written, read;
    char bytes[WIRE_BYTES];
};

struct Switchboard {
    Seat seats[MOST_COMMUNICATORS][MOST_RANKS];
    Wire wires[MOST_RANKS][MOST_RANKS];
};

/* Both ends of a message must agree on it. */
struct Label {
    char call[24];
    size_t communicator, type, bytes;
};

struct Letter {
    int peer; /* On the switchboard. */
    bool is_sent;
    void *data;
    Label label;
};

/* Returns when the peers have taken all that is sent, and all has come; false if aborted first. */
bool deliver(Switchboard &board, int rank, const std::vector<Letter> &letters,
             const std::atomic<bool> &aborted);

} // namespace emulator
