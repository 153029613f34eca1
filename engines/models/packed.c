#include "engines/models/packed.h"

#include <stdlib.h>

void packed_open_span(Packed *packed, int past, int source)
{
    RESERVE(packed->spans, packed->span_capacity, (size_t)packed->n_spans + 1);
    packed->spans[packed->n_spans++] = (Span){.row = packed->ids.n, .past = past, .source = source};
}

void packed_open_reply(Packed *packed, int prompt, int source)
{
    packed_open_span(packed, prompt, source);
    packed->spans[packed->n_spans - 1].prompt = prompt;
}

int packed_reply_rows(const Packed *packed)
{
    int rows = 0;
    for (int i = 0; i < packed->n_spans; i++)
        rows += packed->spans[i].past ? packed->spans[i].length : 0;
    return rows;
}

void packed_extend(Packed *packed, const int32_t *ids, int n)
{
    Span *span = &packed->spans[packed->n_spans - 1];
    tokens_append(&packed->ids, ids, n);
    for (int i = 0; i < n; i++) {
        tokens_push(&packed->positions, span->past + span->length++);
        tokens_push(&packed->uses, 1);
    }
    packed->longest = MAX(packed->longest, span->past + span->length);
}

void packed_clear(Packed *packed)
{
    packed->ids.n = packed->positions.n = packed->types.n = packed->uses.n = 0;
    packed->outputs.n = packed->pages.n = 0;
    packed->n_spans = packed->longest = 0;
}

void packed_free(Packed *packed)
{
    tokens_free(&packed->ids);
    tokens_free(&packed->positions);
    tokens_free(&packed->outputs);
    tokens_free(&packed->pages);
    tokens_free(&packed->types);
    tokens_free(&packed->uses);
    free(packed->keys);
    free(packed->spans);
}

Packed packed_worst_case(int rows, int outputs, int pages)
{
    return (Packed){.ids.n = rows,
                    .positions.n = rows,
                    .outputs.n = outputs,
                    .page_room = pages,
                    .n_spans = rows};
}
