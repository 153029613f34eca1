#include "actors/telemetry/tail.h"

#include "base/files.h"

Tail tail_open(const char *folder, const char *name)
{
    return (Tail){fopen(path_join(folder, name).text, "re")};
}

void tail_close(Tail *tail)
{
    if (tail->file)
        fclose(tail->file);
    text_free(&tail->line);
    *tail = (Tail){0};
}

bool tail_next(Tail *tail)
{
    if (!tail->file)
        return false;
    clearerr(tail->file);
    ssize_t length = getline(&tail->line.data, &tail->line.capacity, tail->file);
    tail->line.length = length > 0 ? (size_t)length : 0;
    if (length <= 0)
        return false;
    if (tail->line.data[length - 1] != '\n') {
        fseeko(tail->file, -length, SEEK_CUR);
        return false;
    }
    text_truncate(&tail->line, (size_t)length - 1);
    tail->number++;
    return true;
}

json_t *tail_next_object(Tail *tail)
{
    while (tail_next(tail)) {
        json_t *row = json_loadb(tail->line.data, tail->line.length, JSON_ALLOW_NUL, NULL);
        if (json_is_object(row))
            return row;
        json_decref(row);
    }
    return NULL;
}
