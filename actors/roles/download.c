#include "actors/roles/download.h"

#include "actors/roles/shelf.h"
#include "base/log.h"
#include "kernels/device.h"

enum { WINDOW = 4 };
/* The pause before asking again doubles and stays so, or a slow link would fill with repeats. */
static const double FIRST_PAUSE = 1, LONGEST_PAUSE = 16, PATIENCE = 120, POLL_SECONDS = 0.05;

typedef struct {
    Line *line;
    Download *download;
    int64_t done, asked;    /* Offsets. */
    Message *early[WINDOW]; /* The pieces from `done` on that have come. */
    double started, last_piece, last_asked, pause;
} Window;

static Message **place_of(Window *w, int64_t offset)
{
    return &w->early[(offset - w->download->start) / PIECE_BYTES % WINDOW];
}

static void ask(Window *w, int64_t offset)
{
    Message *fetch = NEW(Message, 1);
    *fetch = (Message){.type = MESSAGE_FETCH, .version = w->download->version};
    fetch->piece = (FilePiece){.part = w->download->part,
                               .offset = offset,
                               .length = (int)MIN(PIECE_BYTES, w->download->bytes - offset)};
    if (w->download->name)
        text_appendf(&fetch->piece.name, "%s", w->download->name);
    line_pass(w->line->worker.messages, fetch);
    w->last_asked = clock_seconds();
}

static void keep_asking(Window *w)
{
    if (clock_seconds() - MAX(w->last_asked, w->last_piece) > w->pause) {
        w->pause = MIN(2 * w->pause, LONGEST_PAUSE);
        for (int64_t offset = w->done; offset < w->asked; offset += PIECE_BYTES)
            if (!*place_of(w, offset))
                ask(w, offset);
    }
    for (; w->asked < MIN(w->download->bytes, w->done + (int64_t)WINDOW * PIECE_BYTES);
         w->asked += PIECE_BYTES)
        ask(w, w->asked);
}

/* Others are late answers to an earlier download. */
static bool is_ours(const Download *d, const Message *piece)
{
    return d->name ? string_is(piece->piece.name.data, d->name)
                   : !piece->piece.name.length && piece->version == d->version &&
                         piece->piece.part == d->part;
}

static bool is_missing(Window *w, const FilePiece *piece)
{
    return piece->offset >= w->done && piece->offset < w->asked &&
           (piece->offset - w->done) % PIECE_BYTES == 0 && !*place_of(w, piece->offset) &&
           (int64_t)piece->bytes.length == MIN(PIECE_BYTES, w->download->bytes - piece->offset);
}

static Status take_piece(Window *w, Error *err)
{
    Message *piece;
    if (!line_take(w->line->worker.pieces, &piece))
        return failure(err, "the actor is ending");
    bool ours = is_ours(w->download, piece);
    Status status = ours ? piece->status : OK;
    if (status)
        error_set(err, "%s", piece->error.length ? piece->error.data : "the run refuses");
    if (ours && !status && is_missing(w, &piece->piece)) {
        *place_of(w, piece->piece.offset) = piece;
        w->last_piece = clock_seconds();
        kernel_launches++;
    } else {
        message_discard(piece);
    }
    return status;
}

static Status deliver(Window *w, Error *err)
{
    const Download *d = w->download;
    for (Message **next; w->done < d->bytes && *(next = place_of(w, w->done));) {
        TRY(d->sink(d->context, w->done, &(*next)->piece.bytes, err));
        w->done += (int64_t)(*next)->piece.bytes.length;
        message_discard(*next);
        *next = NULL;
    }
    if (w->done < d->bytes && clock_seconds() - w->started > 1)
        log_progress((double)w->done / (double)d->bytes, "fetching %s: %.0f of %.0f MB",
                     d->name ? d->name : "the weights", (double)w->done / 1e6,
                     (double)d->bytes / 1e6);
    return OK;
}

static Status check_still_wanted(Window *w, Error *err)
{
    if (line_has_message(w->line->worker.messages, 0))
        error_set(err, "the run has moved on to another request");
    else if (clock_seconds() - w->last_piece > PATIENCE)
        error_set(err, "the run has sent no piece for %.0f s", PATIENCE);
    else
        return OK;
    w->download->cut_off = true;
    return FAILED;
}

static Status slide(Window *w, Error *err)
{
    while (w->done < w->download->bytes) {
        TRY(check_still_wanted(w, err));
        keep_asking(w);
        if (line_has_message(w->line->worker.pieces, POLL_SECONDS)) {
            TRY(take_piece(w, err));
            TRY(deliver(w, err));
        }
    }
    return OK;
}

Status download_run(Line *line, Download *download, Error *err)
{
    /* An old refusal must not end this one. */
    int pieces = line->worker.pieces;
    for (Message *old; line_has_message(pieces, 0) && line_take(pieces, &old);)
        message_discard(old);
    double now = clock_seconds();
    Window w = {line, download, download->start, download->start, {0}, now, now, now, FIRST_PAUSE};
    Status status = slide(&w, err);
    for (int i = 0; i < WINDOW; i++)
        message_discard(w.early[i]);
    return status;
}
