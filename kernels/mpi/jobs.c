#include "kernels/mpi/jobs.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/bf16.h"
#include "kernels/mpi/session.h"

enum {
    MESSAGE_BYTES = 4 << 20, /* The most; the end of each shows that the peer is alive. */
    PIECE_BYTES = 512 << 10, /* Of a sum from each rank, so that it is added while in the cache. */
    TERMS_BYTES = 16 << 20,  /* For all ranks' pieces. */
    SMALL_SUM_BYTES = 64 << 10,
};

static void post(Round *round, const Channel *channel, Parcel parcel)
{
    char *data = parcel.tensor.data;
    int peer = channel->members[parcel.peer];
    for (size_t at = 0, bytes = tensor_bytes(parcel.tensor); at < bytes && !session_failure();
         at += MESSAGE_BYTES) {
        int length = (int)MIN(bytes - at, MESSAGE_BYTES);
        RESERVE(round->requests, round->request_room, round->count + 1);
        RESERVE(round->messages, round->message_room, round->count + 1);
        round->messages[round->count] = (Message){peer, parcel.is_sent ? -1 : length};
        MPI_Request *request = &round->requests[round->count++];
        session_check(parcel.is_sent ? MPI_Isend(data + at, length, MPI_BYTE, peer, channel->tag,
                                                 MPI_COMM_WORLD, request)
                                     : MPI_Irecv(data + at, length, MPI_BYTE, peer, channel->tag,
                                                 MPI_COMM_WORLD, request));
    }
}

static void swap(Round *round, const Channel *channel, int peer, Tensor received, Tensor sent)
{
    post(round, channel, (Parcel){received, peer, false});
    post(round, channel, (Parcel){sent, peer, true});
}

/* One of nearly equal parts. */
static Tensor part_of(Tensor whole, const Channel *channel, int rank)
{
    size_t first = whole.size * (size_t)rank / (size_t)channel->size;
    return tensor_run(whole, first,
                      whole.size * (size_t)(rank + 1) / (size_t)channel->size - first);
}

static size_t piece_size(const Job *job)
{
    return MIN(PIECE_BYTES, TERMS_BYTES / job->channel->size) / dtype_bytes(job->from.dtype);
}

static Tensor piece_of(const Job *job, Tensor x, size_t index)
{
    size_t first = MIN(index * piece_size(job), x.size);
    return tensor_run(x, first, MIN(piece_size(job), x.size - first));
}

/* Every rank then sums all of it, in one round and not two. */
static bool is_small_sum(const Job *job)
{
    return job->kind == ALL_REDUCE &&
           tensor_bytes(job->from) * (size_t)job->channel->size <= SMALL_SUM_BYTES;
}

/* What this rank adds to the sum that `rank` makes in a round. */
static Tensor term_for(const Job *job, int rank, size_t index)
{
    return piece_of(job, is_small_sum(job) ? job->from : part_of(job->from, job->channel, rank),
                    index);
}

static Tensor term_from(const Job *job, const Round *round, int rank, size_t index)
{
    Tensor own = term_for(job, job->channel->rank, index);
    size_t offset = (size_t)rank * piece_size(job) * dtype_bytes(own.dtype);
    return rank == job->channel->rank ? own : tensor_place(own, round->terms, offset);
}

static size_t count_rounds(const Job *job)
{
    if ((job->kind != ALL_REDUCE && job->kind != REDUCE_SCATTER) || is_small_sum(job))
        return 1;
    size_t longest = CEIL_DIV(job->from.size, (size_t)job->channel->size);
    return CEIL_DIV(longest, piece_size(job)) + (job->kind == ALL_REDUCE);
}

/* An all-reduce also hands out the piece that the round before has summed. */
static void post_terms(const Job *job, Round *round, int peer)
{
    const Channel *c = job->channel;
    size_t index = job->round;
    if (!round->terms)
        round->terms = alloc_resized(NULL, TERMS_BYTES, 1);
    if (job->kind == ALL_REDUCE && index)
        swap(round, c, peer, term_for(job, peer, index - 1), term_for(job, c->rank, index - 1));
    swap(round, c, peer, term_from(job, round, peer, index), term_for(job, peer, index));
}

static void copy(Tensor to, Tensor from)
{
    if (to.size && to.data != from.data)
        memcpy(to.data, from.data, tensor_bytes(to));
}

static void post_round(const Job *job, Round *round)
{
    const Channel *c = job->channel;
    for (int i = 0; i < job->n_parcels; i++)
        post(round, c, job->parcels[i]);
    if (job->kind == EXCHANGE)
        return;
    bool sums = job->kind == ALL_REDUCE || job->kind == REDUCE_SCATTER;
    /* Each starts at its neighbour and ends with itself, so that not all turn to one rank at once.
     */
    for (int step = 1; step <= c->size; step++) {
        int peer = (c->rank + step) % c->size;
        Tensor sent = job->kind == ALL_GATHER ? job->from : part_of(job->from, c, peer);
        if (sums && peer != c->rank)
            post_terms(job, round, peer);
        else if (peer != c->rank)
            swap(round, c, peer, part_of(job->to, c, peer), sent);
        else if (!sums)
            copy(part_of(job->to, c, peer), sent);
    }
}

static void add_floats(float *sum, const float *a, const float *b, size_t n)
{
#pragma omp simd
    for (size_t i = 0; i < n; i++)
        sum[i] = a[i] + b[i];
}

static void add_halves(uint16_t *sum, const uint16_t *a, const uint16_t *b, size_t n)
{
#pragma omp simd
    for (size_t i = 0; i < n; i++)
        sum[i] = to_bf16(from_bf16(a[i]) + from_bf16(b[i]));
}

/* `sum` may be either term. Integers wrap around. */
static void add(Tensor sum, Tensor a, Tensor b)
{
    assert(!sum.size || (sum.data && a.data && b.data));
    if (sum.dtype == F32)
        add_floats(sum.data, a.data, b.data, sum.size);
    else if (sum.dtype == BF16)
        add_halves(sum.data, a.data, b.data, sum.size);
    else
        for (size_t i = 0; i < sum.size; i++)
            ((uint32_t *)sum.data)[i] = ((uint32_t *)a.data)[i] + ((uint32_t *)b.data)[i];
}

static void add_terms(const Job *job, const Round *round, size_t index)
{
    const Channel *c = job->channel;
    Tensor result =
        job->kind == ALL_REDUCE ? term_for(job, c->rank, index) : piece_of(job, job->to, index);
    Tensor sum = term_from(job, round, 0, index);
    for (int rank = 1; rank < c->size; rank++) {
        /* Partial sums replace a term that has arrived, and never this rank's own. */
        Tensor into = rank == c->size - 1 ? result : term_from(job, round, c->rank == 0, index);
        add(into, sum, term_from(job, round, rank, index));
        sum = into;
    }
    copy(result, sum);
}

static void check_length(Message message, MPI_Status *status)
{
    int length = message.received;
    if (length >= 0 && session_check(MPI_Get_count(status, MPI_BYTE, &length)) &&
        length != message.received)
        session_fail("rank %d sent %d bytes where %d were expected: the ranks are out of step",
                     message.peer, length, message.received);
}

/* They end roughly in the order that they were posted, and a test of one drives them all. */
static bool test_messages(Round *round)
{
    size_t before = round->done;
    for (int ended = 1; ended && round->done < round->count && !session_failure();) {
        MPI_Status status;
        if (session_check(MPI_Test(&round->requests[round->done], &ended, &status)) && ended)
            check_length(round->messages[round->done++], &status);
    }
    return round->done > before;
}

bool job_advance(Job *job, Round *round, bool *finished)
{
    bool moved = test_messages(round);
    *finished = false;
    if (round->done < round->count || session_failure())
        return moved;
    round->done = round->count = 0;
    if (job->round && (job->kind == ALL_REDUCE || job->kind == REDUCE_SCATTER))
        add_terms(job, round, job->round - 1);
    *finished = job->round == count_rounds(job);
    if (!*finished)
        post_round(job, round);
    job->round++;
    return true;
}

int round_awaited_rank(const Round *round)
{
    return round->done < round->count ? round->messages[round->done].peer : -1;
}

void round_free(Round *round)
{
    free(round->requests);
    free(round->messages);
    free(round->terms);
}
