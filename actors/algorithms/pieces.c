#include "actors/algorithms/pieces.h"

static int trained_from(const Sample *sample, int first)
{
    int n = 0;
    for (int t = first; t < sample->reply.n; t++)
        n += sample_trains(sample, t);
    return n;
}

/* Trains `count` tokens from `first` on, and returns the place after them. */
static int add_slice(Batch *piece, const Sample *whole, int first, int count)
{
    Sample *slice = batch_add(piece);
    slice->key = whole->key;
    slice->prompt = tokens_copy(&whole->prompt);
    slice->reply = tokens_copy(&whole->reply);
    slice->documents = tokens_copy(&whole->documents);
    slice->resets_attention = whole->resets_attention;
    slice->resets_positions = whole->resets_positions;
    float *untrained = sample_column(slice, UNTRAINED);
    int end = first;
    for (int t = 0; t < whole->reply.n; t++) {
        bool trains = t >= first && count > 0 && sample_trains(whole, t);
        untrained[t] = (float)!trains;
        count -= trains;
        end = trains ? t + 1 : end;
    }
    return end;
}

Batch pieces_next(Pieces *p)
{
    Batch piece = {0};
    for (int room = p->most_tokens; p->sample < p->batch->n; p->sample++, p->token = 0) {
        const Sample *sample = &p->batch->samples[p->sample];
        int left = trained_from(sample, p->token);
        if (left > room) {
            /* Each slice computes the tokens before it again, so it gets a whole piece. */
            if (!piece.n)
                p->token = add_slice(&piece, sample, p->token, room);
            break;
        }
        if (left)
            add_slice(&piece, sample, p->token, left);
        room -= left;
    }
    return piece;
}
