/* Preference pairs from two Megatron data sets, whose documents are aligned. */
#pragma once

#include "engines/data/loader.h"
#include "engines/data/source.h"

/* As rows_load. A pair's prompt is the start that its documents share. `is_wanted` is asked once
 * for each pair, with the sink's context. */
Status token_pairs_load(const DataSource *source, const DataOptions *options,
                        const Tokenizer *tokenizer, bool (*is_wanted)(void *context), RowSink sink,
                        RowCounts *counts, Error *err);
