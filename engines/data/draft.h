/* A row in the making: from a prompt with its replies to ids that fit the length limits. */
#pragma once

#include "engines/data/faults.h"
#include "engines/data/row.h"
#include "engines/data/shape.h"

typedef struct {
    const RowReader *reader;
    const DataOptions *options;
    Prompt prompt; /* After encoding, all that comes before the first trained token. */
    Row row;
    Fate fate;
} Draft;

/* `is_separate` is the shape's. */
Status draft_encode_exchange(Draft *draft, const Exchange *exchange, bool is_separate, Error *err);
/* An example with all the answers among the messages. */
Status draft_encode_conversation(Draft *draft, json_t *messages, Error *err);

/* Keeps, cuts, drops or refuses the encoded row, as data.overlong says. */
Status draft_fit(Draft *draft, Error *err);
int prompt_limit(const DataOptions *options); /* Below 1 if there is no room. */
Text describe_limit(const DataOptions *options);
