/* Hugging Face tokenizers. Immutable but for the chat template. All text is UTF-8; all outputs are
 * appended. */
#pragma once

#include "base/text.h"
#include "base/tokens.h"
#include "engines/text/chat_template.h"

typedef struct Tokenizer Tokenizer;

/* The post-processor's tokens around two texts A and B: leading A middle B trailing. */
typedef struct {
    Tokens leading, middle, trailing;
    int second_from; /* How many of `middle` have token type 0; -1 if B has that type too. */
} PairLayout;

/* Reads tokenizer.json, or else BERT's vocab.txt or GPT-2's vocab.json and merges.txt, with
 * tokenizer_config.json and special_tokens_map.json where they exist. A stage that is not
 * implemented is refused by name. */
Status tokenizer_load(Tokenizer **out, const char *folder, Error *err);
void tokenizer_destroy(Tokenizer *tokenizer); /* Accepts NULL. */

/* The ids that the `tokenizers` library gives, with or without the post-processor's tokens. */
Status tokenizer_encode(const Tokenizer *tokenizer, const Text *text, bool add_special, Tokens *out,
                        Error *err);
/* With the post-processor's tokens, cut to max_tokens by dropping the end of the text's own. */
Status tokenizer_encode_truncated(const Tokenizer *tokenizer, const Text *text, int max_tokens,
                                  Tokens *out, bool *was_cut, Error *err);

/* In plain text, these two own BOS, EOS and the boundary between a prompt and its reply; chat.h
 * does in a conversation. A prompt gets the post-processor's leading tokens exactly once, even if
 * its text starts with them, and none of the trailing ones. A reply continues a prompt: it gains no
 * leading space, and ends in one EOS. For an encoder-decoder, which the folder's config.json tells,
 * both are whole texts: the prompt also gets the trailing tokens once, and the reply starts anew.
 */
Status tokenizer_encode_prompt(const Tokenizer *tokenizer, const Text *text, Tokens *out,
                               Error *err);
Status tokenizer_encode_reply(const Tokenizer *tokenizer, const Text *text, int32_t eos,
                              Tokens *out, Error *err);

/* Valid UTF-8 without special tokens; ids that the tokenizer lacks decode to nothing. The ids
 * continue a prompt, so a leading space is kept, except in an encoder-decoder's reply. */
void tokenizer_decode_reply(const Tokenizer *tokenizer, const int32_t *ids, int n, Text *out);
/* The same with the special tokens. */
void tokenizer_decode_all(const Tokenizer *tokenizer, const int32_t *ids, int n, Text *out);

/* As the vocabulary spells it. */
Slice tokenizer_token_text(const Tokenizer *tokenizer, int32_t id);
const Tokens *tokenizer_leading_ids(const Tokenizer *tokenizer); /* The post-processor's. */
const Tokens *tokenizer_trailing_ids(const Tokenizer *tokenizer);
const PairLayout *tokenizer_pair_layout(const Tokenizer *tokenizer); /* NULL if it has none. */
bool tokenizer_is_for_encoder_decoder(const Tokenizer *tokenizer);
/* The text after any copies of the post-processor's leading tokens. */
Slice tokenizer_without_leading(const Tokenizer *tokenizer, Slice text);
/* The first special token that is written in the text, and where; -1 if there is none. */
int32_t tokenizer_find_special(const Tokenizer *tokenizer, Slice text, Slice *found);

int tokenizer_size(const Tokenizer *tokenizer);     /* The largest id plus one. */
int32_t tokenizer_eos(const Tokenizer *tokenizer);  /* -1 if its files name none. */
int32_t tokenizer_pad(const Tokenizer *tokenizer);  /* The same. */
int32_t tokenizer_mask(const Tokenizer *tokenizer); /* Or else [MASK] or <mask>; or -1. */
bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id);
int32_t tokenizer_bos(const Tokenizer *tokenizer); /* Or else config.json's; or -1. */
/* The id of the token with exactly this text, if it is an added token; else -1. */
int32_t tokenizer_added_id(const Tokenizer *tokenizer, const char *text);
/* Appends the ids of <extra_id_0>, <extra_id_1> and so on, for as long as it has them. */
void tokenizer_sentinels(const Tokenizer *tokenizer, Tokens *out);
bool tokenizer_has_chat_template(const Tokenizer *tokenizer); /* Other than the plain one. */
ChatTemplate *tokenizer_chat_template(const Tokenizer *tokenizer);
/* Equal for two tokenizers if they give every id the same meaning. */
uint64_t tokenizer_fingerprint(const Tokenizer *tokenizer);

/* Copies the files that make up the tokenizer, its chat template included. */
Status tokenizer_copy_files(const char *from_folder, const char *to_folder, Error *err);
Status tokenizer_set_pad_token(const char *folder, Slice token, Error *err); /* In such a copy. */
