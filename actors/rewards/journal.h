/* The answers of outside sources, kept before they are used, so that a replayed step gets the same
 * ones and asks nobody twice. The file is JSON Lines: a version, then one answer a line. Any thread
 * may record. */
#pragma once

#include <stdint.h>

#include "actors/rewards/source.h"
#include "base/json.h"

typedef struct Journal Journal;

/* Which answer. `digest` covers what was asked and of whom, so a change of either asks anew. */
typedef struct {
    int64_t step;
    bool evaluating;
    const char *source;
    int sample;
    char digest[33];
} JournalKey;

/* Creates or continues the file, and remembers its answers from `first_step` on. */
Status journal_open(Journal **out, const char *path, int64_t first_step, Error *err);
void journal_close(Journal *journal); /* Accepts NULL. */

/* Of the settings, and the file of code, that decide a source's scores. */
uint64_t journal_fingerprint(const RewardSource *source);
void journal_digest(JournalKey *key, uint64_t fingerprint, const json_t *question);

json_t *journal_find(Journal *journal, const JournalKey *key); /* A new reference, or NULL. */
void journal_record(Journal *journal, const JournalKey *key, const json_t *answer);
/* Makes all that was recorded durable, and fails if any of it could not be written. */
Status journal_commit(Journal *journal, Error *err);
