/* What the scheduler and its actors say to each other: [protocol version, fields, samples] in
 * msgpack, with zero fields left out. */
#pragma once

#include "protocol/batch.h"
#include "protocol/loss.h"
#include "protocol/published.h"

enum { PROTOCOL_VERSION = 1, MAX_MESSAGE_BYTES = 1 << 30 };

typedef enum { POLICY, REFERENCE, REWARD, CRITIC, GENERATOR, N_ROLES } Role;

const char *role_name(Role role);

typedef enum {
    /* From an actor. */
    MESSAGE_HEARTBEAT, /* ticket, answered, progress, leaving. Until its first request, also hello,
                        * by which it joins the run. */
    MESSAGE_REPLY,     /* ticket, status, error, unreachable, out_of_step, flops, and the results
                        * named below. Only rank 0 sends a batch. */
    MESSAGE_FINISHED,  /* ticket, batch: replies that are done, ahead of the whole. May be lost. */
    MESSAGE_FETCH,     /* piece, without its bytes. Answered by MESSAGE_PIECE, or not at all. The
                        * scheduler may pass it on, with weights, to a rank of the policy. */
    MESSAGE_DIED,      /* wait_status. Sent in a rank's name by the process that watched it. */
    /* From the command line. */
    MESSAGE_COMMAND, /* text, a JSON object -> a MESSAGE_REPLY's text. Safe to repeat. */
    /* From the scheduler, with no ticket and no reply. */
    MESSAGE_PIECE,  /* piece, or status and error */
    MESSAGE_STOP,   /* status, error: how the actor is to exit, and why */
    MESSAGE_REJOIN, /* The run has given the actor up, or never knew it: it is to start afresh. */
    /* Requests, each with a ticket. Every rank of an actor gets each. */
    MESSAGE_LOAD,         /* config, folder, max_length, unit_samples, by_text, planned_bytes,
                           * base_use, a borrower's weights, and backward if the run trains
                           * -> a lender's weights. A trainer may get a checkpoint, with its
                           * version; a guest gets the catalogue as text. Any other actor gets
                           * the three ranks, world_id, directory and patience. */
    MESSAGE_CONVENE,      /* rank, on_gpu, patience -> rank 0's world_id. Before a sharded load. */
    MESSAGE_LOAD_FURTHER, /* source, folder, max_length, by_text, planned_bytes: a reward model */
    MESSAGE_GENERATE,     /* version, weights, sampling, streams, batch -> batch */
    MESSAGE_READ_OUT, /* version, temperature, column, batch -> batch; log-probabilities or values.
                       * With teaching, the teacher's distributions instead of a column. */
    MESSAGE_SCORE,    /* source, batch -> source, batch, cut_samples */
    MESSAGE_LOSS,     /* version, loss, backward, batch -> stats */
    MESSAGE_STEP, /* version, lr_scale, ends_step -> grad_norm, loss_scale, rescaled; makes version
                     + 1 */
    MESSAGE_PUBLISH, /* version, to_host -> weights; a version still kept may be asked for again */
    MESSAGE_CHECKPOINT, /* version, checkpoint: writes the role's files into that folder
                         * -> text, which lists them if it is on another host */
    MESSAGE_SAVE,       /* version, folder, saved -> text, likewise */
    MESSAGE_SLEEP,      /* Frees its GPU memory until the next request. */
    N_MESSAGE_TYPES,
} MessageType;

const char *request_name(MessageType type); /* NULL for a message that is no request. */

/* Which parts of a batch's samples travel; ids always do. */
enum {
    PART_PROMPT = 1 << 0,   /* prompt, key, greedy, second_segment, targets */
    PART_REPLY = 1 << 1,    /* reply, truncated, version, places, documents and their resets */
    PART_RESPONSE = 1 << 2, /* response */
    PART_QUESTION = 1 << 3, /* prompt_text, conversation, label */
    PART_SCORE = 1 << 4,
    PART_PAIR = 1 << 5,    /* reference_total, margin */
    PART_TEACHER = 1 << 6, /* teacher_probs, teacher_ids */
    PART_FIRST_COLUMN = 1 << 7,
    PART_TOKENS = PART_PROMPT | PART_REPLY,
    PART_COLUMNS = (PART_FIRST_COLUMN << N_COLUMNS) - PART_FIRST_COLUMN,
};
#define PART_COLUMN(column) (PART_FIRST_COLUMN << (column))

/* Whether an actor's frozen weights are its own alone, or mapped by others on its device. */
typedef enum { BASE_OWN, BASE_LENT, BASE_BORROWED } BaseUse;

typedef enum { SAVE_MODEL, SAVE_ADAPTER, SAVE_AVERAGE } SavedForm;

typedef struct {
    Role role;
    int pid;
    int threads; /* As its command line sets them; 0 if it does not. */
    Text host, program_version;
    int rank, ranks; /* As its starter's variables say; `ranks` is 0 if there are none. */
    int replica;     /* One more than its command line names; 0 if it names none. */
    bool is_own;     /* The scheduler started it. */
    uint64_t launch; /* The same in all ranks that were started together; 0 if unknown. */
    double age;      /* Seconds since it first said hello. */
} Hello;

/* Part of a file in the run's catalogue, or of a published version of the weights. */
typedef struct {
    Text name; /* Empty for weights, which the message's version names. */
    int part;  /* Of the weights. */
    int64_t offset;
    int length;     /* That is asked for; 0 for as much as a piece holds. */
    uint64_t asker; /* Its PeerId, while the scheduler relays. */
    Text bytes;
} FilePiece;

typedef struct {
    MessageType type;
    int64_t ticket;  /* Rises with each request that is handed out; a repeat keeps it. */
    int64_t version; /* Optimizer steps that the weights have taken. */
    bool answered;
    uint64_t progress;

    bool leaving; /* Asks to be drained. */
    Hello hello;
    FilePiece piece;
    Text text;

    int rank;
    int local_rank, local_ranks; /* Among its actor's ranks on its host. */
    bool on_gpu;
    Text world_id;
    Text directory;  /* Where the run's relative paths start. */
    double patience; /* Seconds without a connection after which the actor is to exit. */
    int wait_status;

    Text config, folder, checkpoint;
    int max_length, unit_samples;
    bool by_text;
    int source;            /* Of the reward. */
    int64_t planned_bytes; /* For its tensors. */
    BaseUse base_use;
    SavedForm saved;

    Batch batch;
    int parts;
    PublishedWeights weights;
    bool to_host; /* Asks for a copy of a GPU's weights on its host. */
    Sampling sampling;
    bool streams; /* Asks for MESSAGE_FINISHED. */
    Loss loss;
    Column column;
    Teaching teaching;
    bool backward;
    double temperature, lr_scale;
    bool ends_step; /* This is the last update of the run's step. */

    Status status;
    Text error;
    bool unreachable; /* The failure was to get another process's weights, so it may pass. */
    bool misstarted;  /* Its own command line or host made the load fail, not the run's settings. */
    bool out_of_step; /* A collective failed, perhaps only because another rank did. */
    LossStats stats;
    double grad_norm, flops;
    double loss_scale; /* After the step; 0 unless the precision is fp16. */
    bool rescaled;     /* The gradient overflowed, and the scale was lowered. */
    int cut_samples;
} Message;

/* The message may borrow what it points to. */
Text message_encode(const Message *message);
/* Checks every size and range. *out owns its content, and is empty after a failure. BAD_INPUT means
 * another protocol version. */
Status message_decode(Message *out, const char *bytes, size_t length, Error *err);
void message_free(Message *message);

/* Moves the reply's parts into the samples of `batch` that have the same ids. */
Status message_deliver(Message *reply, Batch *batch, Error *err);
