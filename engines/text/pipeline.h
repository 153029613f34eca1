/* Normalizers, pre-tokenizers and decoders are all chains of stages that rewrite pieces of text. */
#pragma once

#include "engines/text/options.h"
#include "engines/text/regex.h"

/* Where a piece lies, which decides whether a stage puts a space before it. */
typedef enum { PLACE_INSIDE, PLACE_TEXT_START, PLACE_REPLY_START } Place;

/* Non-empty strings, stored end to end. Bytes appended to `text` become a piece at the next cut. */
typedef struct {
    Text text;
    size_t *ends;
    size_t n, capacity;
} Pieces;

void pieces_cut(Pieces *pieces);
void pieces_add(Pieces *pieces, Slice piece);
Slice pieces_get(const Pieces *pieces, size_t index);
Slice pieces_uncut(const Pieces *pieces);
void pieces_free(Pieces *pieces);

/* One stage at work on piece `index` of `in`. */
typedef struct {
    const json_t *options;
    const Regex *pattern;
    const Pieces *in;
    size_t index;
    Place place;
    Pieces *out;
    Error *err;
    const Text *table;
    size_t max_bytes; /* Of `out`. */
} Step;

/* For a stage whose options say how much it writes. Stages that each multiply a text's length would
 * soon fill any memory. */
Status step_check_growth(const Step *step);

enum { MAX_STAGE_OPTIONS = 5 };

typedef struct {
    const char *type;
    Status (*apply)(const Step *step, Slice piece);
    Option options[MAX_STAGE_OPTIONS + 1];
    const char *pattern; /* Built in; otherwise compiled from the option of that name. */
    bool joins;          /* No cut is made after each piece. */
    Status (*prepare)(const json_t *options, Text *table, Error *err); /* Optional, on loading. */
} StageKind;

typedef struct {
    const char *member;     /* In tokenizer.json. */
    const char *sequence;   /* The member of a Sequence that lists its stages. */
    const StageKind *kinds; /* Ends in a kind without a type. */
} StageFamily;

extern const StageFamily normalizer_family, pre_tokenizer_family, decoder_family;

typedef struct {
    const StageKind *kind;
    json_t *options;
    Regex *pattern;
    Text table;
} Stage;

typedef struct {
    Stage *stages;
    size_t n, capacity;
} Pipeline;

/* Appends the family's stages in `file` to the list `out`, with Sequences flattened. */
Status stages_list(const StageFamily *family, const json_t *file, json_t *out, Error *err);

/* The pipeline needs freeing even if this fails. */
Status pipeline_load(Pipeline *pipeline, const StageFamily *family, const json_t *file, Error *err);
void pipeline_free(Pipeline *pipeline);
/* Rewrites `pieces`, of which the first lies at `place`. */
Status pipeline_run(const Pipeline *pipeline, Pieces *pieces, Place place, Error *err);

/* Replace is both a normalizer and a decoder. */
Status replace_matches(const Step *step, Slice piece);
#define REPLACE_STAGE                              \
    {                                              \
        "Replace", replace_matches,                \
        {                                          \
            {"pattern", OPTION_OBJECT, REQUIRED},  \
            {                                      \
                "content", OPTION_STRING, REQUIRED \
            }                                      \
        }                                          \
    }

/* These stages carry the same options in every family. */
#define BYTE_LEVEL_OPTIONS                                                \
    {                                                                     \
        {"add_prefix_space", OPTION_FLAG}, {"trim_offsets", OPTION_FLAG}, \
        {                                                                 \
            "use_regex", OPTION_FLAG                                      \
        }                                                                 \
    }
extern const char *const prepend_schemes[];
#define METASPACE_OPTIONS                                                                          \
    {                                                                                              \
        {"replacement", OPTION_CHARACTER, REQUIRED},                                               \
            {"prepend_scheme", OPTION_STRING, .choices = prepend_schemes}, {"split", OPTION_FLAG}, \
            {"add_prefix_space", OPTION_FLAG},                                                     \
        {                                                                                          \
            "str_rep", OPTION_STRING                                                               \
        }                                                                                          \
    }
