/* What a model folder's config files say about its shape. Needs no weights. */
#pragma once

#include "base/json.h"
#include "base/tokens.h"
#include "engines/models/experts.h"
#include "kernels/kernels.h"

typedef struct Family Family;

/* What a role wants on top of the blocks. */
typedef enum {
    USE_AS_STORED,
    USE_AS_LANGUAGE_MODEL,
    USE_AS_CLASSIFIER,
    USE_AS_CRITIC,       /* One output a token: a stored one, or a new head of zeros. */
    USE_AS_REWARD_MODEL, /* One output a sequence: a stored one, or a new random head. */
    USE_AS_MASKED_MODEL,
    USE_AS_NEW_CLASSIFIER,
} ModelUse;

typedef enum { HEAD_STORED, HEAD_OF_ZEROS, HEAD_RANDOM, HEAD_FOR_TASK } HeadStart;

/* The share of elements that training zeroes, by where. */
typedef enum {
    DROP_EMBEDDING,
    DROP_ATTENTION, /* Its probabilities. */
    DROP_ATTENTION_OUT,
    DROP_MLP_INNER,
    DROP_MLP_OUT,
    DROP_FINAL, /* The last block's result, or its norm. */
    DROP_POOLED,
    N_DROP_PLACES
} DropPlace;

typedef struct {
    float at[N_DROP_PLACES];
} DropRates;

typedef struct {
    const Family *family;
    json_t *config; /* config.json as read. */
    int vocabulary, width, blocks, mlp_width, max_positions, token_types;
    bool windowed;      /* max_positions is the length of a sliding window. */
    int first_position; /* If not 0, pad tokens take the position before it and are not counted. */
    Heads heads;
    float norm_eps, attention_scale, init_deviation;
    Activation activation;
    float *frequencies; /* Rotary, heads.width / 2 of them; NULL if positions are learned. */
    bool tied, qkv_bias, attention_out_bias, mlp_bias, head_norms;
    DropRates dropout;  /* As config.json has them. */
    int encoder_blocks; /* If not 0, these first blocks read the prompt, and the rest the reply. */
    int32_t decoder_start; /* The token that then precedes the reply. */
    struct {
        int buckets, reach;
        int32_t *bucket_of[2]; /* Each distance from -reach to reach, in encoder and decoder. */
    } distances;               /* For a bias of attention by distance; see families/t5.c. */
    float output_scale;        /* Of what the head takes; 0 is none. */
    bool gated_mlp;            /* Where a family has both kinds. */
    bool orders_sentences;     /* A masked language model also tells which of two came first. */
    bool trains_head;          /* Parts of it that the files lack start at random. */
    ExpertShape experts;
    int labels; /* 0 for a language model. */
    HeadStart new_head;
    int32_t pad; /* -1 if none. */
    Tokens eos;
} Architecture;

/* Refuses by name whatever it would not compute exactly. Release *out even after a failure. */
Status architecture_read(Architecture *out, const char *folder, ModelUse use, Error *err);
void architecture_release(Architecture *shape);

/* Its replies are; only encoders' are not. */
bool architecture_is_causal(const Architecture *shape);
/* Follows the number in a message about max_positions; may be empty. */
const char *architecture_limit_note(const Architecture *shape);
Status architecture_check_ids(const Architecture *shape, const Tokens *ids, Error *err);
/* The output with this name or number; `label` may be NULL if there is only one. */
Status architecture_find_label(const Architecture *shape, const char *label, int *index,
                               Error *err);
/* The config.json of these weights, but for their type. The caller owns it. */
json_t *architecture_export(const Architecture *shape);
