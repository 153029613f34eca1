#include "engines/store/listing.h"

#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/memory.h"

enum { MAX_FILES = 1000000 };

void names_add(StringList *names, const char *name)
{
    names->items = alloc_resized(names->items, (size_t)names->n + 1, sizeof *names->items);
    names->items[names->n++] = string_copy(name);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void names_sort(StringList *names)
{
    if (names->n)
        qsort(names->items, (size_t)names->n, sizeof *names->items, compare_names);
}

Status folder_list(const char *folder, StringList *out, Error *err)
{
    Path root = path_join(folder, "");
    FTS *walk = fts_open((char *[]){root.text, NULL}, FTS_LOGICAL, NULL);
    if (!walk)
        return bad_input(err, "%s: %s", folder, strerror(errno));
    Status status = OK;
    for (FTSENT *entry; status == OK && (entry = fts_read(walk));) {
        int kind = entry->fts_info;
        if (entry->fts_level > 0 && entry->fts_name[0] == '.')
            fts_set(walk, entry, FTS_SKIP);
        else if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS)
            status = bad_input(err, "%s: %s", entry->fts_path, strerror(entry->fts_errno));
        else if (out->n == MAX_FILES)
            status = bad_input(err, "%s: more than the limit of %d files", folder, MAX_FILES);
        else if (kind == FTS_F || kind == FTS_SLNONE)
            names_add(out, entry->fts_path + strlen(root.text));
    }
    fts_close(walk);
    names_sort(out);
    return status;
}
