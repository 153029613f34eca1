/* One function for each parser. It may refuse its input, but must not crash, leak or hang. */
#pragma once

#include <assert.h>

#include "base/files.h"
#include "engines/text/unicode.h"

void fuzz_checkpoint(Slice input);
void fuzz_config(Slice input);
void fuzz_megatron(Slice input);
void fuzz_message(Slice input);
void fuzz_parquet(Slice input);
void fuzz_reward(Slice input);
void fuzz_rows(Slice input);
void fuzz_safetensors(Slice input);
void fuzz_template(Slice input);
void fuzz_tokenizer(Slice input);

typedef struct {
    const char *name; /* Also that of its folder in corpus/. */
    void (*run)(Slice input);
} FuzzTarget;

enum { N_FUZZ_TARGETS = 10 };
extern const FuzzTarget fuzz_targets[N_FUZZ_TARGETS + 1]; /* Ends with {0}. */

/* Reports that a parser broke its promise, and aborts. */
void broken(const char *format, ...) PRINTF_LIKE(1) __attribute__((noreturn));

static inline bool is_utf8(const Text *text)
{
    return utf8_valid_length(slice_of(text)) == text->length;
}
