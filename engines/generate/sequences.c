#include "engines/generate/sequences.h"

#include <stdlib.h>

Sequences sequences_create(int max_sequences, int max_rows, int max_length, int n_pages,
                           int32_t decoder_start)
{
    assert(max_rows >= max_sequences && n_pages >= CEIL_DIV(max_length, PAGE_TOKENS));
    return (Sequences){.max_sequences = max_sequences,
                       .max_rows = max_rows,
                       .max_length = max_length,
                       .decoder_start = decoder_start,
                       .packed.page_room = max_sequences * CEIL_DIV(max_length, PAGE_TOKENS),
                       .pool = page_pool_create(n_pages),
                       .running = NEW(Sequence, max_sequences)};
}

void sequences_destroy(Sequences *s)
{
    page_pool_destroy(&s->pool);
    free(s->running);
    packed_free(&s->packed);
    tokens_free(&s->drawing);
    tokens_free(&s->page_copies);
}

static bool has_encoder(const Sequences *s)
{
    return s->decoder_start >= 0;
}

/* Samples with one prompt start together, unless that many could never fit. */
static int admit_group(Sequences *s, Sample *group, int n_waiting, int unit, int max_new_tokens)
{
    int n_prompt = group->prompt.n, max_reply = MIN(max_new_tokens, s->max_length - n_prompt);
    int shared = n_prompt / PAGE_TOKENS;
    int own = CEIL_DIV(n_prompt + max_reply - 1 + has_encoder(s), PAGE_TOKENS) - shared;
    int size = 1;
    while (size < MIN(n_waiting, s->max_sequences) &&
           tokens_equal(&group[size].prompt, &group->prompt))
        size++;
    size -= size % unit;
    int room = s->max_sequences - s->n_running, spare = s->pool.free.n - shared;
    room = spare < 0 ? 0 : own ? MIN(room, spare / own) : room;
    if (room < size && s->n_running > 0)
        return 0;
    size = MIN(size, room - room % unit);

    Sequence *leader = &s->running[s->n_running];
    for (int i = 0; i < size; i++) {
        leader[i] = (Sequence){.sample = &group[i], .max_reply = max_reply, .follows = i > 0};
        if (i > 0)
            page_pool_share(&s->pool, &leader[i].pages, &leader->pages, shared);
        page_pool_take(&s->pool, &leader[i].pages, i > 0 ? own : shared + own);
    }
    s->n_running += size;
    return size;
}

int sequences_admit(Sequences *s, Sample *waiting, int n_waiting, int unit, int max_new_tokens)
{
    int admitted = 0;
    for (int size = 1; size > 0 && admitted < n_waiting; admitted += size)
        size = admit_group(s, waiting + admitted, n_waiting - admitted, unit, max_new_tokens);
    return admitted;
}

static void feed(Sequences *s, Sequence *sequence, const int32_t *ids, int n)
{
    packed_open_span(&s->packed, sequence->cached, s->packed.pages.n);
    if (has_encoder(s) && sequence->cached)
        s->packed.spans[s->packed.n_spans - 1].prompt = sequence->sample->prompt.n;
    packed_extend(&s->packed, ids, n);
    sequence->cached += n;
    tokens_append(&s->packed.pages, sequence->pages.ids, CEIL_DIV(sequence->cached, PAGE_TOKENS));
}

static void draw_from_last_row(Sequences *s, int index)
{
    tokens_push(&s->packed.outputs, s->packed.ids.n - 1);
    tokens_push(&s->drawing, index);
}

static void copy_unfilled_page(Sequences *s, const Sequence *to, const Sequence *from)
{
    if (from->cached % PAGE_TOKENS) {
        tokens_push(&s->page_copies, to->pages.ids[from->cached / PAGE_TOKENS]);
        tokens_push(&s->page_copies, from->pages.ids[from->cached / PAGE_TOKENS]);
    }
}

/* The followers draw from their leader's last row, unless it is an encoder's. */
static void finish_prompt(Sequences *s, int index)
{
    const Sequence *leader = &s->running[index];
    if (!has_encoder(s))
        draw_from_last_row(s, index);
    for (int i = index + 1; i < s->n_running && s->running[i].follows; i++) {
        s->running[i].follows = false;
        s->running[i].cached = leader->cached;
        if (!has_encoder(s))
            draw_from_last_row(s, i);
        copy_unfilled_page(s, &s->running[i], leader);
    }
}

void sequences_plan(Sequences *s)
{
    packed_clear(&s->packed);
    s->drawing.n = s->page_copies.n = 0;
    for (int i = 0; i < s->n_running; i++) {
        const Tokens *reply = &s->running[i].sample->reply;
        if (s->running[i].cached >= s->running[i].sample->prompt.n) {
            feed(s, &s->running[i], reply->n ? &reply->ids[reply->n - 1] : &s->decoder_start, 1);
            draw_from_last_row(s, i);
        }
    }
    s->n_decoding = s->packed.ids.n;
    for (int i = 0; i < s->n_running; i++) {
        Sequence *sequence = &s->running[i];
        const Tokens *prompt = &sequence->sample->prompt;
        int n = MIN(prompt->n - sequence->cached, s->max_rows - s->packed.ids.n);
        if (sequence->follows || n <= 0 || (has_encoder(s) && n < prompt->n))
            continue;
        feed(s, sequence, prompt->ids + sequence->cached, n);
        if (sequence->cached == prompt->n)
            finish_prompt(s, i);
    }
}

void sequences_pad(Sequences *s, int rows)
{
    Packed *packed = &s->packed;
    Span last = packed->spans[packed->n_spans - 1];
    int32_t id = packed->ids.ids[last.row];
    while (packed->ids.n < rows) {
        packed_open_span(packed, last.past, last.source);
        packed->spans[packed->n_spans - 1].prompt = last.prompt;
        packed_extend(packed, &id, 1);
        tokens_push(&packed->outputs, last.row);
    }
}

/* Full pages are shared. Those still to be written stay its own, so no page is needed. */
void sequences_fork(Sequences *s, int to, int from)
{
    Sequence *child = &s->running[to];
    const Sequence *parent = &s->running[from];
    page_pool_replace(&s->pool, &child->pages, &parent->pages, parent->cached / PAGE_TOKENS);
    copy_unfilled_page(s, child, parent);
}

void sequences_retire_finished(Sequences *s)
{
    int kept = 0;
    for (int i = 0; i < s->n_running; i++) {
        if (s->running[i].finished)
            page_pool_release(&s->pool, &s->running[i].pages);
        else
            s->running[kept++] = s->running[i];
    }
    s->n_running = kept;
}
