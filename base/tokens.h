/* A growable list of token ids. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Owns its ids. {0} is empty. */
typedef struct {
    int32_t *ids;
    int n;
    size_t capacity;
} Tokens;

void tokens_push(Tokens *tokens, int32_t id);
void tokens_append(Tokens *tokens, const int32_t *ids, int n);
Tokens tokens_copy(const Tokens *tokens);
bool tokens_equal(const Tokens *a, const Tokens *b);
bool tokens_contain(const Tokens *tokens, int32_t id);
void tokens_free(Tokens *tokens);
