#include "engines/text/pipeline.h"

/* What becomes of the delimiters. */
typedef enum { REMOVED, ISOLATED, WITH_PREVIOUS, WITH_NEXT, CONTIGUOUS } Behavior;
static const char *const behaviors[] = {"Removed",        "Isolated",   "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous", NULL};

typedef enum { PREPEND_ALWAYS, PREPEND_FIRST, PREPEND_NEVER } PrependScheme;
const char *const prepend_schemes[] = {"always", "first", "never", NULL};

/* Takes a piece as a series of delimiters and the stretches between them. */
typedef struct {
    Pieces *out;
    Behavior behavior;
    bool after_delimiter;
} Splitter;

static bool joins_previous(const Splitter *splitter, bool is_delimiter)
{
    switch (splitter->behavior) {
    case WITH_PREVIOUS: return is_delimiter && !splitter->after_delimiter;
    case WITH_NEXT: return !is_delimiter && splitter->after_delimiter;
    case CONTIGUOUS: return is_delimiter == splitter->after_delimiter;
    default: return false;
    }
}

static void take(Splitter *splitter, Slice part, bool is_delimiter)
{
    if (!joins_previous(splitter, is_delimiter))
        pieces_cut(splitter->out);
    if (!is_delimiter || splitter->behavior != REMOVED)
        slice_append(&splitter->out->text, part);
    splitter->after_delimiter = is_delimiter;
}

static Status split_at_matches(const Step *step, Slice piece, Splitter splitter, bool invert)
{
    RegexMatch match = {0};
    do {
        size_t done = match.end;
        TRY(regex_next(step->pattern, piece.bytes, piece.length, &match, step->err));
        size_t gap_end = match.found ? match.start : piece.length;
        if (gap_end > done)
            take(&splitter, slice_part(piece, done, gap_end), invert);
        if (match.found)
            take(&splitter, slice_part(piece, match.start, match.end), !invert);
    } while (match.found);
    pieces_cut(splitter.out);
    return OK;
}

static void split_at_chars(Slice piece, Splitter splitter, bool (*is_delimiter)(int32_t))
{
    size_t done = 0;
    for (size_t at = 0; at < piece.length;) {
        size_t start = at;
        if (!is_delimiter(utf8_next(piece, &at)))
            continue;
        if (start > done)
            take(&splitter, slice_part(piece, done, start), false);
        take(&splitter, slice_part(piece, start, at), true);
        done = at;
    }
    if (done < piece.length)
        take(&splitter, slice_part(piece, done, piece.length), false);
    pieces_cut(splitter.out);
}

static Splitter configured_splitter(const Step *step)
{
    return (Splitter){step->out, option_choice(step->options, "behavior", behaviors, ISOLATED)};
}

static Status split(const Step *step, Slice piece)
{
    return split_at_matches(step, piece, configured_splitter(step),
                            option_flag(step->options, "invert", false));
}

static Status punctuation(const Step *step, Slice piece)
{
    split_at_chars(piece, configured_splitter(step), char_is_punctuation);
    return OK;
}

static Status digits(const Step *step, Slice piece)
{
    bool individual = option_flag(step->options, "individual_digits", false);
    split_at_chars(piece, (Splitter){step->out, individual ? ISOLATED : CONTIGUOUS},
                   char_is_number);
    return OK;
}

static Status whitespace_split(const Step *step, Slice piece)
{
    split_at_chars(piece, (Splitter){step->out, REMOVED}, char_is_space);
    return OK;
}

/* Splits at white space, then each word at the characters of a class. */
static Status split_words(const Step *step, Slice piece, Behavior behavior,
                          bool (*in_class)(int32_t))
{
    Pieces words = {0};
    split_at_chars(piece, (Splitter){&words, REMOVED}, char_is_space);
    for (size_t i = 0; i < words.n; i++)
        split_at_chars(pieces_get(&words, i), (Splitter){step->out, behavior}, in_class);
    pieces_free(&words);
    return OK;
}

static Status whitespace(const Step *step, Slice piece)
{
    return split_words(step, piece, CONTIGUOUS, char_is_word);
}

static Status bert(const Step *step, Slice piece)
{
    return split_words(step, piece, ISOLATED, char_is_punctuation);
}

static Status byte_level(const Step *step, Slice piece)
{
    Text spaced = {0};
    if (option_flag(step->options, "add_prefix_space", true) && piece.bytes[0] != ' ' &&
        step->place != PLACE_REPLY_START)
        text_append(&spaced, " ", 1);
    slice_append(&spaced, piece);
    Pieces words = {0};
    Status status = OK;
    if (option_flag(step->options, "use_regex", true))
        status = split_at_matches(step, slice_of(&spaced), (Splitter){&words, ISOLATED}, false);
    else
        pieces_add(&words, slice_of(&spaced));
    for (size_t i = 0; i < words.n; i++) {
        Slice word = pieces_get(&words, i);
        for (size_t at = 0; at < word.length; at++)
            utf8_append(&step->out->text, byte_to_char((uint8_t)word.bytes[at]));
        pieces_cut(step->out);
    }
    pieces_free(&words);
    text_free(&spaced);
    return status;
}

static bool metaspace_prepends(const Step *step)
{
    PrependScheme scheme =
        option_choice(step->options, "prepend_scheme", prepend_schemes, PREPEND_ALWAYS);
    if (scheme == PREPEND_NEVER || !option_flag(step->options, "add_prefix_space", true))
        return false;
    return scheme == PREPEND_FIRST ? step->place == PLACE_TEXT_START
                                   : step->place != PLACE_REPLY_START;
}

static Status metaspace(const Step *step, Slice piece)
{
    Slice marker = option_string(step->options, "replacement", "");
    bool splits = option_flag(step->options, "split", true);
    if (metaspace_prepends(step) && piece.bytes[0] != ' ' && !slice_starts_with(piece, marker))
        slice_append(&step->out->text, marker);
    for (size_t at = 0; at < piece.length;) {
        size_t start = at;
        Slice character = utf8_next(piece, &at) == ' ' ? marker : slice_part(piece, start, at);
        if (splits && slice_starts_with(character, marker))
            pieces_cut(step->out);
        slice_append(&step->out->text, character);
    }
    return OK;
}

static const StageKind kinds[] = {
    {"Split",
     split,
     {{"pattern", OPTION_OBJECT, REQUIRED},
      {"behavior", OPTION_STRING, REQUIRED, behaviors},
      {"invert", OPTION_FLAG}}},
    {"Punctuation", punctuation, {{"behavior", OPTION_STRING, .choices = behaviors}}},
    {"Digits", digits, {{"individual_digits", OPTION_FLAG}}},
    {"WhitespaceSplit", whitespace_split},
    {"Whitespace", whitespace},
    {"BertPreTokenizer", bert},
    /* GPT-2's pattern. With ++ it matches the same, but keeps no way back for each character. */
    {"ByteLevel", byte_level, BYTE_LEVEL_OPTIONS,
     "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}++| ?\\p{N}++| ?[^\\s\\p{L}\\p{N}]++|\\s+(?!\\S)|\\s+"},
    {"Metaspace", metaspace, METASPACE_OPTIONS},
    {0},
};

const StageFamily pre_tokenizer_family = {"pre_tokenizer", "pretokenizers", kinds};
