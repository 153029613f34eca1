/* Brings the layouts of a tokenizer's folder into one form. */
#pragma once

#include "base/files.h"
#include "base/json.h"

typedef struct {
    json_t *description; /* tokenizer.json, or its equivalent for older files. */
    Path path;           /* Where the description came from. */
    /* tokenizer_config.json, with special_tokens_map.json and added_tokens.json merged in. */
    json_t *settings;
} TokenizerFiles;

/* The files need freeing even if this fails. */
Status tokenizer_files_read(TokenizerFiles *files, const char *folder, Error *err);
/* The first id under that key of the folder's config.json, or -1. */
int32_t tokenizer_files_model_token(const char *folder, const char *key);
/* Whether the folder's config.json is an encoder-decoder's. */
bool tokenizer_files_encoder_decoder(const char *folder);
void tokenizer_files_free(TokenizerFiles *files);
