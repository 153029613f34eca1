#include "actors/scheduler/kept_state.h"

#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/memory.h"

static const char FILE_NAME[] = "algorithm.bin";

KeptState kept_state_create(void *bytes, size_t size)
{
    return (KeptState){bytes, size, alloc_copy(bytes, size, 1), alloc_copy(bytes, size, 1)};
}

void kept_state_release(KeptState *state)
{
    free(state->at_start);
    free(state->before_step);
    *state = (KeptState){0};
}

void kept_state_begin_step(KeptState *state)
{
    if (state->size)
        memcpy(state->before_step, state->bytes, state->size);
}

void kept_state_undo_step(KeptState *state)
{
    if (state->size)
        memcpy(state->bytes, state->before_step, state->size);
}

Status kept_state_write(const KeptState *state, const char *checkpoint, Error *err)
{
    return state->size
               ? file_write(path_join(checkpoint, FILE_NAME).text, state->bytes, state->size, err)
               : OK;
}

Status kept_state_read(KeptState *state, const char *checkpoint, Error *err)
{
    if (!state->size)
        return OK;
    Path path = path_join(checkpoint, FILE_NAME);
    if (!checkpoint[0] || !is_file(path.text)) {
        memcpy(state->bytes, state->at_start, state->size);
        return OK;
    }
    Text saved;
    TRY(file_read(path.text, MAX_KEPT_BYTES, &saved, err));
    size_t size = saved.length;
    if (size == state->size)
        memcpy(state->bytes, saved.data, size);
    text_free(&saved);
    if (size != state->size)
        return bad_input(err,
                         "%s holds %zu bytes, but the algorithm keeps %zu; resume with the program "
                         "that wrote it, or set resume=never",
                         path.text, size, state->size);
    return OK;
}
