#include "engines/models/families/sides.h"

#include <stdlib.h>

#include "engines/models/forward.h"
#include "engines/tensor/split_vocabulary.h"

/* On the host. A batch without content gives lists that have only a length. */
typedef struct {
    const Packed *batch;
    Tokens rows[2];   /* The batch's, of each side. */
    Tokens places[2]; /* The reverse. */
    Packed spans[2];  /* Over each side's own rows. */
    Tokens x_order;   /* The batch's row for each of all ranks' x. */
} Sorted;

static void sort_span(Sorted *s, Span span)
{
    int side = span.past ? DECODER : ENCODER;
    Packed *own = &s->spans[side];
    packed_open_span(own, 0, 0);
    own->spans[own->n_spans - 1] = span;
    own->spans[own->n_spans - 1].row = s->rows[side].n;
    for (int row = span.row; row < span.row + span.length; row++) {
        tokens_push(&s->places[side], s->rows[side].n);
        tokens_push(&s->places[!side], -1);
        tokens_push(&s->rows[side], row);
    }
}

/* The worst case has all rows on each side. */
static Sorted sort(const Packed *batch, int ranks)
{
    Sorted s = {batch};
    for (int side = 0; side < 2 && !batch->spans; side++)
        s.x_order.n = s.rows[side].n = s.places[side].n = s.spans[side].n_spans = batch->ids.n;
    if (!batch->spans)
        return s;
    for (int i = 0; i < batch->n_spans; i++)
        sort_span(&s, batch->spans[i]);
    for (int rank = 0; rank < ranks; rank++) {
        for (const Tokens *rows = s.rows; rows < s.rows + 2; rows++) {
            assert(rows->n % ranks == 0);
            for (int i = 0; i < rows->n / ranks; i++)
                tokens_push(&s.x_order, rows->ids[rank * (rows->n / ranks) + i]);
        }
    }
    return s;
}

static Tensor upload_list(Pass *pass, const Tokens *list)
{
    return pass_upload(pass, tensor_shape(I32, list->n, 1), list->ids);
}

/* values[rows[i]], as upload_own_ids numbers them. */
static Tensor upload_picked(Pass *pass, const Tokens *values, const Tokens *rows, Share own)
{
    int32_t *picked = values->ids ? NEW(int32_t, rows->n) : NULL;
    for (int i = 0; i < rows->n && picked; i++)
        picked[i] = values->ids[rows->ids[i]];
    Tensor uploaded = pass_lasting(pass, tensor_shape(I32, rows->n, 1));
    upload_own_ids(pass->device, uploaded, picked, own);
    free(picked);
    return uploaded;
}

static Attention upload_attention(Pass *pass, const Attention *common, const Packed *spans)
{
    Attention attention = *common;
    attention.spans =
        pass_upload(pass, tensor_shape(BYTES, spans->n_spans, sizeof(Span)), spans->spans);
    return attention;
}

static void count_pairs(Sides *sides, const Packed *batch)
{
    for (const Span *s = batch->spans; s && s < batch->spans + batch->n_spans; s++) {
        double seen = s->past ? s->past - s->prompt + (s->length + 1) / 2.0 : s->length;
        sides->sides[s->past ? DECODER : ENCODER].attended_pairs += s->length * seen;
        sides->crossing_pairs += s->past ? (double)s->length * s->prompt : 0;
    }
}

static void upload_attentions(Pass *pass, const Model *model, const Sorted *s, Sides *sides)
{
    const Packed *batch = s->batch;
    Attention common = {model->heads, model->shape.attention_scale, false, batch->longest};
    sides->sides[ENCODER].attention = upload_attention(pass, &common, &s->spans[ENCODER]);
    common.pages = upload_pages(pass, batch);
    common.keys = KEYS_PROMPT;
    sides->across = upload_attention(pass, &common, batch);
    common.keys = KEYS_REPLY;
    common.causal = true;
    sides->sides[DECODER].attention = upload_attention(pass, &common, &s->spans[DECODER]);
    count_pairs(sides, batch);
}

static void upload_keys(Pass *pass, const Sorted *s, Sides *sides, Share own_rows)
{
    Tensor keys = upload_keys_of_rows(pass, s->batch, s->x_order.ids, s->x_order.n);
    sides->own_keys = tensor_rows(keys, own_rows.first, own_rows.count);
    for (int i = 0; i < 2; i++) {
        Side *side = &sides->sides[i];
        side->keys = upload_keys_of_rows(pass, s->batch, s->rows[i].ids, s->rows[i].n);
        side->own_keys = tensor_rows(sides->own_keys, side->own.first, side->own.count);
    }
}

Sides sides_upload(Pass *pass, const Model *model, const Packed *batch)
{
    const Group *ranks = row_sharers(pass);
    /* Padding each side to divide may add this many rows to those planned for. */
    Packed worst =
        packed_worst_case(batch->ids.n + 2 * ranks->size, batch->outputs.n, batch->page_room);
    batch = batch->spans ? batch : &worst;
    Sorted s = sort(batch, ranks->size);
    Share own_rows = group_share(ranks, batch->ids.n);
    Sides sides = {0};
    for (int i = 0; i < 2; i++) {
        int count = s.rows[i].n / ranks->size;
        sides.sides[i] = (Side){s.rows[i].n,
                                {i == ENCODER ? 0 : own_rows.count - count, count},
                                .from_batch = upload_list(pass, &s.rows[i]),
                                .to_batch = upload_list(pass, &s.places[i])};
    }
    sides.ids = upload_picked(pass, &batch->ids, &s.x_order,
                              group_share(&pass->mesh->tensor, model->shape.vocabulary));
    sides.own_outputs = upload_picked(pass, &s.places[DECODER], &batch->outputs,
                                      group_share(ranks, s.rows[DECODER].n));
    upload_attentions(pass, model, &s, &sides);
    upload_dropout_keys(pass, model, batch);
    if (pass->dropout_keys.all.size)
        upload_keys(pass, &s, &sides, own_rows);
    for (int i = 0; i < 2; i++) {
        tokens_free(&s.rows[i]);
        tokens_free(&s.places[i]);
        packed_free(&s.spans[i]);
    }
    tokens_free(&s.x_order);
    return sides;
}
