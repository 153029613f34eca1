/* How a reply grows, and when it ends. */
#pragma once

#include "engines/models/architecture.h"
#include "engines/text/tokenizer.h"
#include "protocol/batch.h"

/* Owns only its ids. */
typedef struct {
    const Tokenizer *tokenizer;
    const Sampling *sampling;
    Tokens stop_ids; /* The model's, the tokenizer's and the settings', each once. */
} Stopping;

Stopping stopping_create(const Tokenizer *tokenizer, const Architecture *shape,
                         const Sampling *sampling);
/* Whether the reply's last token is a stop id or completes a stop string. */
bool reply_stops(const Stopping *stopping, const Tokens *reply);

/* `room` is the most tokens that this reply will have. */
void reply_append(Sample *sample, int room, int32_t id, TokenStats stats);
void reply_copy(Sample *to, const Sample *from, int room);
/* Fills `response` and `truncated`. */
void reply_close(Sample *sample, const Stopping *stopping);
