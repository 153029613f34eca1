#include "tests/fuzz/bundle.h"

#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static size_t find(Slice text, size_t from, const char *wanted)
{
    const char *found = memmem(text.bytes + from, text.length - from, wanted, strlen(wanted));
    return found ? (size_t)(found - text.bytes) : text.length;
}

bool bundle_next(Slice *rest, Slice *name, Slice *content)
{
    static const char opening[] = "-- ", closing[] = " --\n";
    size_t start = find(*rest, 0, opening);
    if (start == rest->length)
        return false;
    start += strlen(opening);
    size_t end = find(*rest, start, closing);
    if (end == rest->length)
        return false;
    *name = slice_part(*rest, start, end);
    start = end + strlen(closing);
    end = find(*rest, start, "\n-- ");
    *content = slice_part(*rest, start, end);
    *rest = slice_part(*rest, end, rest->length);
    return true;
}

Slice bundle_find(Slice bundle, const char *name)
{
    for (Slice found, content; bundle_next(&bundle, &found, &content);)
        if (found.length == strlen(name) && memcmp(found.bytes, name, found.length) == 0)
            return content;
    return (Slice){0};
}

static Path scratch;

static void remove_scratch(void)
{
    folder_remove(scratch.text);
}

const char *scratch_folder(void)
{
    if (!scratch.text[0]) {
        const char *parent = getenv("TMPDIR");
        scratch = path_join(parent ? parent : "/tmp", "troupe-fuzz-XXXXXX");
        if (!mkdtemp(scratch.text) || atexit(remove_scratch))
            abort();
    }
    return scratch.text;
}

Path scratch_path(const char *name)
{
    return path_join(scratch_folder(), name);
}

Path scratch_put(const char *name, Slice content)
{
    Path path = scratch_path(name);
    unlink(path.text);
    if (!content.bytes)
        return path;
    int fd = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || write(fd, content.bytes, content.length) != (ssize_t)content.length)
        abort();
    close(fd);
    return path;
}

void scratch_unpack(Slice bundle, const char *const names[])
{
    for (; *names; names++)
        scratch_put(*names, bundle_find(bundle, *names));
}
