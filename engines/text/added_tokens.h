/* Tokens that are matched in the text before the model sees it. */
#pragma once

#include "engines/text/pipeline.h"
#include "engines/text/vocabulary.h"

typedef struct {
    int32_t id;
    bool single_word, lstrip, rstrip, normalized, special;
    Text pattern; /* The text that it matches and decodes to. */
} AddedToken;

typedef struct TrieNode TrieNode;

typedef struct {
    TrieNode *nodes;
    size_t n, capacity;
} Trie;

/* {0} is empty. `tokens` runs parallel to the entries of `vocabulary`. */
typedef struct {
    Vocabulary vocabulary;
    AddedToken *tokens;
    size_t capacity;
    Trie raw, normalized;
} AddedTokens;

/* Adds tokenizer.json's list, then those that only the settings (see tokenizer_files.h) name.
 * The tokens need freeing even if these fail. */
Status added_tokens_load(AddedTokens *added, const json_t *list, const Vocabulary *model,
                         Error *err);
Status added_tokens_complete(AddedTokens *added, const json_t *settings, const Vocabulary *model,
                             Error *err);
/* Readies the tokens for searching, once all are added. */
Status added_tokens_index(AddedTokens *added, const Pipeline *normalizer, Error *err);
void added_tokens_free(AddedTokens *added);

const AddedToken *added_token_with_id(const AddedTokens *added, int32_t id); /* Or NULL. */
/* Settings give a token as a string, or as an object with "content". */
Slice token_content(const json_t *token);

/* Walks a text as plain stretches, each followed by a token or the end. */
typedef struct {
    const Trie *trie;
    Slice text;
    size_t searched, taken;
} AddedScan;

/* Returns the id of the token after *plain, or -1 at the end. Matches are leftmost, then longest.
 */
int32_t added_scan_next(AddedScan *scan, Slice *plain);
