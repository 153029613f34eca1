#include "actors/config/gpu_range.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* -1 if *text starts with no number of a sensible size. */
static int take_number(const char **text)
{
    size_t digits = strspn(*text, "0123456789");
    int number = digits && digits < 5 ? (int)strtol(*text, NULL, 10) : -1;
    *text += digits;
    return number;
}

static bool take_mark(const char **text, char mark)
{
    bool found = **text == mark;
    *text += found;
    return found;
}

bool gpu_range_parse(const char *text, GpuRange *out)
{
    *out = (GpuRange){0};
    if (strcasecmp(text, "auto") == 0)
        return true;
    int node = 0, first = take_number(&text);
    if (take_mark(&text, ':')) {
        node = first;
        first = take_number(&text);
    }
    int last = take_mark(&text, '-') ? take_number(&text) : first;
    *out = (GpuRange){first, 1};
    return !*text && node == 0 && first >= 0 && last == first;
}
