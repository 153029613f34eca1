/* What a tokenizer is made of. Private to this folder. */
#pragma once

#include "engines/text/added_tokens.h"
#include "engines/text/post_processor.h"
#include "engines/text/word_model.h"

struct Tokenizer {
    AddedTokens added;
    Pipeline normalizer, pre_tokenizer, decoder;
    WordModel model;
    PostProcessor post_processor;
    int32_t bos, eos, pad, mask;
    bool has_decoder, for_encoder_decoder;
    Text leading_text; /* Of the post-processor's leading tokens. */
    ChatTemplate *chat_template;
};
