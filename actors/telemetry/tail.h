/* Reads a file that may still be growing, a whole line at a time. */
#pragma once

#include "base/json.h"

typedef struct {
    FILE *file; /* NULL reads as empty. */
    Text line;  /* The last one read, without its newline. */
    long number;
} Tail;

Tail tail_open(const char *folder, const char *name); /* A missing file is empty. */
void tail_close(Tail *tail);

/* False until another line has its newline; `line` is then as much as there is of it. */
bool tail_next(Tail *tail);
/* The next line that holds a JSON object, or NULL. The caller owns it. */
json_t *tail_next_object(Tail *tail);
