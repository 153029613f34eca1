#include "engines/text/tokenizer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/memory.h"
#include "engines/store/locate.h"
#include "engines/text/tokenizer_files.h"
#include "engines/text/tokenizer_parts.h"

/* "first" asks whether a piece began at offset 0, and offsets are not traced through stages. */
static Status check_metaspace(const Tokenizer *tokenizer, Error *err)
{
    for (size_t i = tokenizer->normalizer.n ? 0 : 1; i < tokenizer->pre_tokenizer.n; i++)
        if (string_is(
                json_member_string(tokenizer->pre_tokenizer.stages[i].options, "prepend_scheme"),
                "first"))
            return bad_input(err, "pre_tokenizer Metaspace: prepend_scheme 'first' is not "
                                  "supported after another stage");
    return OK;
}

static Status read_description(Tokenizer *tokenizer, const json_t *file, Error *err)
{
    static const char *const versions[] = {"1.0", NULL};
    /* Truncation and padding record the last call before saving; callers here set their own. */
    static const Option known[] = {{"version", OPTION_STRING, .choices = versions},
                                   {"truncation", OPTION_OBJECT},
                                   {"padding", OPTION_OBJECT},
                                   {"added_tokens", OPTION_LIST},
                                   {"normalizer", OPTION_OBJECT},
                                   {"pre_tokenizer", OPTION_OBJECT},
                                   {"model", OPTION_OBJECT, REQUIRED},
                                   {"post_processor", OPTION_OBJECT},
                                   {"decoder", OPTION_OBJECT},
                                   {0}};
    TRY(options_check(file, known, err));
    TRY(word_model_load(&tokenizer->model, option_get(file, "model"), err));
    TRY(pipeline_load(&tokenizer->normalizer, &normalizer_family, file, err));
    TRY(pipeline_load(&tokenizer->pre_tokenizer, &pre_tokenizer_family, file, err));
    TRY(pipeline_load(&tokenizer->decoder, &decoder_family, file, err));
    tokenizer->has_decoder = option_get(file, "decoder");
    TRY(check_metaspace(tokenizer, err));
    TRY(added_tokens_load(&tokenizer->added, option_get(file, "added_tokens"),
                          &tokenizer->model.vocabulary, err));
    return post_processor_load(&tokenizer->post_processor, file, tokenizer_size(tokenizer), err);
}

Slice tokenizer_token_text(const Tokenizer *tokenizer, int32_t id)
{
    Slice text = vocabulary_text(&tokenizer->added.vocabulary, id);
    return text.length ? text : vocabulary_text(&tokenizer->model.vocabulary, id);
}

static void load_chat_template(Tokenizer *tokenizer, const json_t *settings, const char *folder)
{
    const Tokens *leading = &tokenizer->post_processor.leading;
    for (int i = 0; i < leading->n; i++)
        slice_append(&tokenizer->leading_text, tokenizer_token_text(tokenizer, leading->ids[i]));
    int32_t eos =
        tokenizer->eos < 0 ? tokenizer_files_model_token(folder, "eos_token_id") : tokenizer->eos;
    tokenizer->chat_template =
        chat_template_load(folder, settings, slice_of(&tokenizer->leading_text),
                           eos < 0 ? slice_from("") : tokenizer_token_text(tokenizer, eos));
}

static Status read_folder(Tokenizer *tokenizer, TokenizerFiles *files, const char *folder,
                          Error *err)
{
    AddedTokens *added = &tokenizer->added;
    TRY(tokenizer_files_read(files, folder, err));
    if (read_description(tokenizer, files->description, err))
        return error_wrap(BAD_INPUT, err, "%s", files->path.text);
    if (added_tokens_complete(added, files->settings, &tokenizer->model.vocabulary, err) ||
        added_tokens_index(added, &tokenizer->normalizer, err))
        return error_wrap(BAD_INPUT, err, "the tokenizer in %s", folder);
    tokenizer->eos =
        vocabulary_id(&added->vocabulary, token_content(option_get(files->settings, "eos_token")));
    tokenizer->pad =
        vocabulary_id(&added->vocabulary, token_content(option_get(files->settings, "pad_token")));
    tokenizer->mask =
        vocabulary_id(&added->vocabulary, token_content(option_get(files->settings, "mask_token")));
    tokenizer->bos =
        vocabulary_id(&added->vocabulary, token_content(option_get(files->settings, "bos_token")));
    if (tokenizer->bos < 0)
        tokenizer->bos = tokenizer_files_model_token(folder, "bos_token_id");
    tokenizer->for_encoder_decoder = tokenizer_files_encoder_decoder(folder);
    load_chat_template(tokenizer, files->settings, folder);
    return OK;
}

Status tokenizer_load(Tokenizer **out, const char *folder, Error *err)
{
    Tokenizer *tokenizer = NEW(Tokenizer, 1);
    TokenizerFiles files = {0};
    Status status = read_folder(tokenizer, &files, model_tokenizer_folder(folder).text, err);
    tokenizer_files_free(&files);
    if (status)
        tokenizer_destroy(tokenizer);
    *out = status ? NULL : tokenizer;
    return status;
}

void tokenizer_destroy(Tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    added_tokens_free(&tokenizer->added);
    pipeline_free(&tokenizer->normalizer);
    pipeline_free(&tokenizer->pre_tokenizer);
    pipeline_free(&tokenizer->decoder);
    word_model_free(&tokenizer->model);
    post_processor_free(&tokenizer->post_processor);
    text_free(&tokenizer->leading_text);
    chat_template_destroy(tokenizer->chat_template);
    free(tokenizer);
}

const Tokens *tokenizer_leading_ids(const Tokenizer *tokenizer)
{
    return &tokenizer->post_processor.leading;
}

const Tokens *tokenizer_trailing_ids(const Tokenizer *tokenizer)
{
    return &tokenizer->post_processor.trailing;
}

const PairLayout *tokenizer_pair_layout(const Tokenizer *tokenizer)
{
    return tokenizer->post_processor.refuses_pairs ? NULL : &tokenizer->post_processor.pair;
}

bool tokenizer_is_for_encoder_decoder(const Tokenizer *tokenizer)
{
    return tokenizer->for_encoder_decoder;
}

Slice tokenizer_without_leading(const Tokenizer *tokenizer, Slice text)
{
    Slice leading = slice_of(&tokenizer->leading_text);
    while (leading.length && slice_starts_with(text, leading))
        text = slice_part(text, leading.length, text.length);
    return text;
}

int32_t tokenizer_find_special(const Tokenizer *tokenizer, Slice text, Slice *found)
{
    int32_t first = -1;
    for (size_t i = 0; i < tokenizer->added.vocabulary.n; i++) {
        const AddedToken *token = &tokenizer->added.tokens[i];
        Slice own = tokenizer_token_text(tokenizer, token->id);
        own.bytes = token->special ? memmem(text.bytes, text.length, own.bytes, own.length) : NULL;
        if (own.bytes && (first < 0 || own.bytes < found->bytes ||
                          (own.bytes == found->bytes && own.length > found->length))) {
            first = token->id;
            *found = own;
        }
    }
    return first;
}

int tokenizer_size(const Tokenizer *tokenizer)
{
    return (int)MAX(tokenizer->model.vocabulary.n_ids, tokenizer->added.vocabulary.n_ids);
}

int32_t tokenizer_bos(const Tokenizer *tokenizer)
{
    return tokenizer->bos;
}

int32_t tokenizer_eos(const Tokenizer *tokenizer)
{
    return tokenizer->eos;
}

int32_t tokenizer_pad(const Tokenizer *tokenizer)
{
    return tokenizer->pad;
}

int32_t tokenizer_mask(const Tokenizer *tokenizer)
{
    int32_t id = tokenizer->mask >= 0 ? tokenizer->mask : tokenizer_added_id(tokenizer, "[MASK]");
    return id >= 0 ? id : tokenizer_added_id(tokenizer, "<mask>");
}

bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id)
{
    const AddedToken *added = added_token_with_id(&tokenizer->added, id);
    return added && added->special;
}

int32_t tokenizer_added_id(const Tokenizer *tokenizer, const char *text)
{
    return vocabulary_id(&tokenizer->added.vocabulary, slice_from(text));
}

void tokenizer_sentinels(const Tokenizer *tokenizer, Tokens *out)
{
    for (int i = 0;; i++) {
        char name[32];
        snprintf(name, sizeof name, "<extra_id_%d>", i);
        int32_t id = tokenizer_added_id(tokenizer, name);
        if (id < 0)
            id = vocabulary_id(&tokenizer->model.vocabulary, slice_from(name));
        if (id < 0)
            return;
        tokens_push(out, id);
    }
}

bool tokenizer_has_chat_template(const Tokenizer *tokenizer)
{
    return !chat_template_is_plain(tokenizer->chat_template);
}

ChatTemplate *tokenizer_chat_template(const Tokenizer *tokenizer)
{
    return tokenizer->chat_template;
}

uint64_t tokenizer_fingerprint(const Tokenizer *tokenizer)
{
    uint64_t hash = 0;
    for (int32_t id = 0; id < tokenizer_size(tokenizer); id++) {
        Slice text = tokenizer_token_text(tokenizer, id);
        hash = XXH3_64bits_withSeed(text.bytes, text.length, hash);
    }
    return hash;
}
