/* The table is the trie's size in bytes, the trie as a double array of 32-bit units (the format of
 * darts-clone), and the replacements, each ending in NUL. */
#include "engines/text/precompiled.h"

#include <limits.h>
#include <openssl/evp.h>
#include <string.h>

#include "base/memory.h"

enum { UNIT_BYTES = 4, MAX_CLUSTER_BYTES = 5 };

static uint32_t number_at(const Text *table, size_t index)
{
    const unsigned char *at = (const unsigned char *)table->data + index * UNIT_BYTES;
    return at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
}

static Slice replacements(const Text *table)
{
    return slice_part(slice_of(table), UNIT_BYTES + (size_t)number_at(table, 0), table->length);
}

/* Outside the trie, a unit that no byte leads to. */
static uint32_t unit_at(const Text *table, uint32_t node)
{
    return node < number_at(table, 0) / UNIT_BYTES ? number_at(table, 1 + (size_t)node)
                                                   : UINT32_MAX;
}

static uint32_t offset_to_children(uint32_t unit)
{
    return unit >> 10 << (unit & 0x200 ? 8 : 0);
}

static bool decode_base64(Slice text, Text *out)
{
    if (text.length % 4 || text.length > INT_MAX)
        return false;
    slice_append(out, text); /* More than enough room. */
    int n = EVP_DecodeBlock((unsigned char *)out->data, (const unsigned char *)text.bytes,
                            (int)text.length);
    n -= slice_ends_with(text, slice_from("=")) + slice_ends_with(text, slice_from("=="));
    text_truncate(out, (size_t)MAX(n, 0));
    return n >= 0;
}

Status precompiled_prepare(const json_t *options, Text *table, Error *err)
{
    bool valid = decode_base64(option_string(options, "precompiled_charsmap", ""), table) &&
                 table->length >= UNIT_BYTES && number_at(table, 0) <= table->length - UNIT_BYTES &&
                 utf8_valid_length(replacements(table)) == replacements(table).length;
    return valid ? OK : bad_input(err, "'precompiled_charsmap' is damaged");
}

/* What the shortest start of `text` that has a rule becomes; NULL if none has. */
static const char *replacement_for(const Text *table, Slice text)
{
    uint32_t node = offset_to_children(unit_at(table, 0));
    for (size_t i = 0; i < text.length && text.bytes[i]; i++) {
        unsigned char byte = (unsigned char)text.bytes[i];
        uint32_t unit = unit_at(table, node ^= byte);
        if ((unit & 0x800000FF) != byte)
            return NULL;
        node ^= offset_to_children(unit);
        if (unit & 0x100) {
            Slice all = replacements(table);
            size_t at = unit_at(table, node) & 0x7FFFFFFF;
            return at < all.length && (all.bytes[at] & 0xC0) != 0x80 ? all.bytes + at : NULL;
        }
    }
    return NULL;
}

static bool append_replacement(const Step *step, Slice text)
{
    const char *replacement = replacement_for(step->table, text);
    if (replacement)
        slice_append(&step->out->text, slice_from(replacement));
    return replacement;
}

/* As in `tokenizers`, and unlike SentencePiece: a short grapheme cluster is replaced whole, even if
 * only its start has a rule, and any other one character by character. */
Status precompiled_apply(const Step *step, Slice piece)
{
    for (size_t start = 0, end; start < piece.length; start = end) {
        TRY(step_check_growth(step));
        end = grapheme_end(piece, start);
        Slice cluster = slice_part(piece, start, end);
        if (cluster.length <= MAX_CLUSTER_BYTES && append_replacement(step, cluster))
            continue;
        for (size_t from = 0, to = 0; from < cluster.length; from = to) {
            utf8_next(cluster, &to);
            if (!append_replacement(step, slice_part(cluster, from, to)))
                slice_append(&step->out->text, slice_part(cluster, from, to));
            TRY(step_check_growth(step));
        }
    }
    return OK;
}
