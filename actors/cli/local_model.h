/* A model in this process, and the rows that a command runs through it. */
#pragma once

#include "actors/cli/arguments.h"
#include "actors/cli/rows.h"
#include "actors/roles/hardware.h"
#include "base/files.h"
#include "engines/models/model.h"

/* Rows are computed, and printed, this many at a time. */
enum { ROWS_AT_ONCE = 1024 };

typedef struct {
    Config config;
    Machine machine;
    Path folder;
    Device *device;
    Model *model;
    Tokenizer *tokenizer;
    Batch rows;
    RowsMade made;
    int longest; /* Prompt among the rows. */
} LocalModel;

/* Reads the config files. Close *out, which starts zeroed, even after a failure. */
Status local_model_open(LocalModel *out, const Arguments *arguments, KeyScope scope, Error *err);
/* Loads local->tokenizer on first use: rows of ids need none. */
Status local_model_tokenizer(LocalModel *local, Error *err);
Status local_model_load_weights(LocalModel *local, Error *err);
void local_model_close(LocalModel *local);

/* Fills sample->prompt from a row. Its errors name the row. */
typedef Status (*RowParser)(LocalModel *, const RowReader *, Sample *, Error *);
/* Reads the whole file first, so that a bad row costs no work. */
Status local_model_read_rows(LocalModel *local, const char *path, const char *usual,
                             RowParser parse, Error *err);
/* Fills the sample's prompt from a row, through the chat template if it holds messages. */
Status local_model_encode_prompt(LocalModel *local, const RowReader *reader, ChatEnding ending,
                                 Sample *sample, Error *err);
/* Checks that the sample's prompt fits the model with `room` tokens to spare. */
Status local_model_admit(LocalModel *local, const Sample *sample, int room, Error *err);
/* The placement's micro_batch_tokens; for `auto`, no more than the rows can fill. */
int local_model_micro_batch(const LocalModel *local);
/* A view of up to ROWS_AT_ONCE rows. */
Batch local_model_rows_from(const LocalModel *local, int first);
