/* SentencePiece's Unigram model: a word becomes the tokens whose scores have the largest sum. */
#pragma once

#include "engines/text/word_model.h"

/* Reads "vocab", a list of [token, score], and "unk_id". */
Status unigram_load(WordModel *model, const json_t *options, Error *err);
Status unigram_encode(const WordModel *model, Slice word, Tokens *out, Error *err);
