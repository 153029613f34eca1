/* A temporary folder for each test, and ways to fill it. */
#pragma once

#include <stdlib.h>

#include "base/files.h"
#include "tests/unit.h"

static Path scratch;

static inline int create_scratch(void **state)
{
    (void)state;
    scratch = path_join(getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp", "troupe-store-XXXXXX");
    return mkdtemp(scratch.text) ? 0 : -1;
}

static inline int remove_scratch(void **state)
{
    (void)state;
    folder_remove(scratch.text);
    scratch = (Path){0};
    return 0;
}

#define SCRATCH_TEST(test) cmocka_unit_test_setup_teardown(test, create_scratch, remove_scratch)

/* Outside a SCRATCH_TEST the file would lie in /, which root can write. */
static inline Path scratch_file(const char *name)
{
    assert_true(scratch.text[0]);
    return path_join(scratch.text, name);
}

static inline void put_bytes(const char *name, const void *bytes, size_t length)
{
    Error err;
    assert_ok(file_write(scratch_file(name).text, bytes, length, &err));
}

static inline void put_text(const char *name, const char *text)
{
    put_bytes(name, text, strlen(text));
}
