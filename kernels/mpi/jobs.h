/* A collective as rounds of MPI's non-blocking messages, each rank sending straight to each other.
 *
 * MPI's own non-blocking sums take a temporary as large as their input, count in `int`, and leave
 * the order of the terms to the library. Here a round sums one piece, in the order of the ranks.
 * All of this needs the session's lock. */
#pragma once

#include <mpi.h>

#include "kernels/collectives.h"

struct Channel {
    World *world;
    int tag;
    int rank, size;
    int *members; /* Their ranks in the world. */
    Channel *next;
};

typedef enum { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, ALL_TO_ALL, EXCHANGE } JobKind;

typedef struct Job {
    JobKind kind;
    const Channel *channel;
    Tensor to, from;
    Parcel *parcels;
    int n_parcels;
    size_t round; /* The next to be posted. */
    struct Job *next;
} Job;

typedef struct {
    int peer;     /* In the world. */
    int received; /* The bytes expected, or -1 for a send. */
} Message;

/* The messages under way, and the memory that a sum's terms arrive in. */
typedef struct {
    MPI_Request *requests;
    Message *messages;
    size_t count, done, request_room, message_room;
    char *terms;
} Round;

/* Does what can be done without waiting, up to the end of a round. Tells whether data moved. */
bool job_advance(Job *job, Round *round, bool *finished);
int round_awaited_rank(const Round *round); /* In the world; -1 if none. */
void round_free(Round *round);
