#include "engines/generate/page_pool.h"

#include <assert.h>
#include <stdlib.h>

#include "base/memory.h"

PagePool page_pool_create(int n_pages)
{
    PagePool pool = {.users = NEW(int, n_pages)};
    for (int page = n_pages - 1; page >= 0; page--)
        tokens_push(&pool.free, page);
    return pool;
}

void page_pool_destroy(PagePool *pool)
{
    tokens_free(&pool->free);
    free(pool->users);
}

void page_pool_take(PagePool *pool, Tokens *pages, int count)
{
    assert(count <= pool->free.n);
    for (int i = 0; i < count; i++) {
        int32_t page = pool->free.ids[--pool->free.n];
        pool->users[page] = 1;
        tokens_push(pages, page);
    }
}

void page_pool_share(PagePool *pool, Tokens *pages, const Tokens *owner, int count)
{
    for (int i = 0; i < count; i++) {
        pool->users[owner->ids[i]]++;
        tokens_push(pages, owner->ids[i]);
    }
}

static void leave(PagePool *pool, int32_t page)
{
    if (--pool->users[page] == 0)
        tokens_push(&pool->free, page);
}

void page_pool_replace(PagePool *pool, Tokens *pages, const Tokens *owner, int count)
{
    for (int i = 0; i < count; i++) {
        pool->users[owner->ids[i]]++;
        leave(pool, pages->ids[i]);
        pages->ids[i] = owner->ids[i];
    }
}

void page_pool_release(PagePool *pool, Tokens *pages)
{
    for (int i = pages->n - 1; i >= 0; i--)
        leave(pool, pages->ids[i]);
    tokens_free(pages);
}
