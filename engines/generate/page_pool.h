/* Accounting for the KV cache's pages, which sequences may share. No I/O and no device. */
#pragma once

#include "base/tokens.h"

typedef struct {
    Tokens free; /* A stack, so that the same few pages stay in use. */
    int *users;
} PagePool;

PagePool page_pool_create(int n_pages);
void page_pool_destroy(PagePool *pool);

/* Both append to a sequence's list. The caller has checked that enough are free. */
void page_pool_take(PagePool *pool, Tokens *pages, int count);
void page_pool_share(PagePool *pool, Tokens *pages, const Tokens *owner, int count);
/* Makes the first `count` of a list the owner's. */
void page_pool_replace(PagePool *pool, Tokens *pages, const Tokens *owner, int count);
/* Frees the list too. */
void page_pool_release(PagePool *pool, Tokens *pages);
