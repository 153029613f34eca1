/* SentencePiece's normalizer, whose rules are a trie from characters to their replacements. */
#pragma once

#include "engines/text/pipeline.h"

/* Decodes the stage's "precompiled_charsmap" into `table`, and checks it. */
Status precompiled_prepare(const json_t *options, Text *table, Error *err);
Status precompiled_apply(const Step *step, Slice piece);
