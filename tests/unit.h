/* cmocka with the headers that it needs first, and checks for Status results. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/error.h"

/* Both expect an `Error err` in scope, which `call` fills. */
#define assert_ok(call)                  \
    do {                                 \
        if ((call) != OK)                \
            fail_msg("%s", err.message); \
    } while (0)

#define assert_refused(call, fragment)                                \
    do {                                                              \
        assert_int_equal((call), BAD_INPUT);                          \
        if (!strstr(err.message, (fragment)))                         \
            fail_msg("\"%s\" lacks \"%s\"", err.message, (fragment)); \
    } while (0)

/* In double precision, and failing on NaN, unlike cmocka's own. */
#define assert_near(value, wanted, tolerance)                                                      \
    do {                                                                                           \
        double near_value = (value), near_wanted = (wanted);                                       \
        if (!(near_value >= near_wanted - (tolerance) && near_value <= near_wanted + (tolerance))) \
            fail_msg("%.10g is not within %g of %.10g", near_value, (double)(tolerance),           \
                     near_wanted);                                                                 \
    } while (0)
