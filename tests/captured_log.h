/* What the code under test has logged, by way of a file in the scratch folder. */
#pragma once

#include <stdio.h>

#include "base/log.h"
#include "tests/engines/store/scratch.h"

static inline void capture_log(void)
{
    Error err;
    Path path = scratch_file("log");
    remove(path.text);
    assert_ok(log_copy_to(path.text, &err));
}

/* NULL expects silence. */
static inline void assert_logged(const char *fragment)
{
    Error err;
    Text log;
    assert_ok(file_read(scratch_file("log").text, 1 << 20, &log, &err));
    if (fragment ? !strstr(log.data, fragment) : log.length > 0)
        fail_msg("expected \"%s\" but the log is \"%s\"", fragment ? fragment : "", log.data);
    text_free(&log);
}
