#include "base/tokens.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

void tokens_push(Tokens *tokens, int32_t id)
{
    RESERVE(tokens->ids, tokens->capacity, (size_t)tokens->n + 1);
    tokens->ids[tokens->n++] = id;
}

void tokens_append(Tokens *tokens, const int32_t *ids, int n)
{
    if (n == 0)
        return;
    RESERVE(tokens->ids, tokens->capacity, (size_t)tokens->n + (size_t)n);
    memcpy(tokens->ids + tokens->n, ids, (size_t)n * sizeof *ids);
    tokens->n += n;
}

Tokens tokens_copy(const Tokens *tokens)
{
    Tokens copy = {0};
    tokens_append(&copy, tokens->ids, tokens->n);
    return copy;
}

bool tokens_equal(const Tokens *a, const Tokens *b)
{
    return a->n == b->n && (a->n == 0 || !memcmp(a->ids, b->ids, (size_t)a->n * sizeof *a->ids));
}

bool tokens_contain(const Tokens *tokens, int32_t id)
{
    for (int i = 0; i < tokens->n; i++)
        if (tokens->ids[i] == id)
            return true;
    return false;
}

void tokens_free(Tokens *tokens)
{
    free(tokens->ids);
    *tokens = (Tokens){0};
}
