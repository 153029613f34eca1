/* Built from utf8proc's steps, because utf8proc_map sorts a run of accents in quadratic time and,
 * in version 2.8, drops U+11A7 after a Hangul syllable. */
#include "engines/text/normal_forms.h"

#include <assert.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/memory.h"

enum { MAX_DECOMPOSITION = 18, JUNGSEONG_O_YAE = 0x11A7 };

typedef struct {
    int32_t code, combining_class;
    size_t position;
} Mark;

static int compare_marks(const void *left, const void *right)
{
    const Mark *a = left, *b = right;
    if (a->combining_class != b->combining_class)
        return a->combining_class - b->combining_class;
    return (a->position > b->position) - (a->position < b->position);
}

static int32_t combining_class(int32_t code)
{
    return utf8proc_get_property(code)->combining_class;
}

static void sort_marks(int32_t *codes, size_t n)
{
    Mark *marks = NEW(Mark, n);
    for (size_t i = 0; i < n; i++)
        marks[i] = (Mark){codes[i], combining_class(codes[i]), i};
    qsort(marks, n, sizeof *marks, compare_marks);
    for (size_t i = 0; i < n; i++)
        codes[i] = marks[i].code;
    free(marks);
}

/* Reorders and overwrites the decomposed characters. */
static void append_recomposed(Text *out, int32_t *codes, size_t n, utf8proc_option_t options)
{
    for (size_t start = 0, end = 0; start < n; start = ++end) {
        while (end < n && combining_class(codes[end]))
            end++;
        if (end - start > 1)
            sort_marks(codes + start, end - start);
    }
    utf8proc_ssize_t length = utf8proc_normalize_utf32(codes, (utf8proc_ssize_t)n, options);
    for (utf8proc_ssize_t i = 0; i < length; i++)
        utf8_append(out, codes[i]);
}

void utf8_append_normalized(Text *out, Slice text, NormalForm form)
{
    utf8proc_option_t options = UTF8PROC_STABLE;
    options |= form == FORM_NFC || form == FORM_NFKC ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE;
    options |= form == FORM_NFKC || form == FORM_NFKD ? UTF8PROC_COMPAT : 0;
    size_t n = 0, capacity = text.length + MAX_DECOMPOSITION;
    int32_t *codes = NEW(int32_t, capacity);
    for (size_t at = 0; at < text.length;) {
        int32_t code = utf8_next(text, &at);
        if (code == JUNGSEONG_O_YAE) { /* It combines with nothing before it. */
            append_recomposed(out, codes, n, options);
            n = 0;
        }
        RESERVE(codes, capacity, n + MAX_DECOMPOSITION);
        utf8proc_ssize_t added =
            utf8proc_decompose_char(code, codes + n, MAX_DECOMPOSITION, options, NULL);
        assert(added > 0 && added <= MAX_DECOMPOSITION);
        n += (size_t)added;
    }
    append_recomposed(out, codes, n, options);
    free(codes);
}
