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

bool gpu_range_append(GpuRange *gpus, int card)
{
    if (gpus->count == MAX_LISTED_GPUS)
        return false;
    if (gpus->count)
        gpus->later[gpus->count - 1] = (int16_t)card;
    else
        gpus->first = card;
    gpus->count++;
    return true;
}

bool gpu_range_parse(const char *text, int index, GpuRange *gpus)
{
    if (strcasecmp(text, "auto") == 0)
        return index == 0;
    if (index > 0 && !gpus->count)
        return false;
    int node = 0, first = take_number(&text);
    if (take_mark(&text, ':')) {
        node = first;
        first = take_number(&text);
    }
    int last = take_mark(&text, '-') ? take_number(&text) : first;
    bool valid = !*text && node >= 0 && node < MAX_NODES && first >= 0 && last >= first &&
                 last < CARDS_A_NODE;
    for (int gpu = first; gpu <= last && valid; gpu++)
        valid = gpu_range_append(gpus, card_at(node, gpu));
    return valid;
}

void gpu_range_format(const GpuRange *gpus, Text *out)
{
    text_appendf(out, "[");
    for (int i = 0, length; i < gpus->count; i += length) {
        int first = gpu_range_at(gpus, i);
        for (length = 1; i + length < gpus->count; length++)
            if (gpu_range_at(gpus, i + length) != first + length || !card_gpu(first + length))
                break;
        text_appendf(out, "%s\"%d:%d", i ? ", " : "", card_node(first), card_gpu(first));
        if (length > 1)
            text_appendf(out, "-%d", card_gpu(first) + length - 1);
        text_appendf(out, "\"");
    }
    text_appendf(out, "]");
}
