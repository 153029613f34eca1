#include "engines/text/added_tokens.h"

#include <stdlib.h>

#include "base/memory.h"

/* Node 0 is the root, so 0 also means no child or sibling. */
struct TrieNode {
    size_t first_child, sibling;
    const AddedToken *token;
    char byte;
};

static size_t trie_child(const Trie *trie, size_t node, char byte)
{
    size_t child = trie->nodes[node].first_child;
    while (child && trie->nodes[child].byte != byte)
        child = trie->nodes[child].sibling;
    return child;
}

static size_t trie_append(Trie *trie, TrieNode node)
{
    RESERVE(trie->nodes, trie->capacity, trie->n + 1);
    trie->nodes[trie->n] = node;
    return trie->n++;
}

static void trie_insert(Trie *trie, const AddedToken *token)
{
    size_t node = trie->n ? 0 : trie_append(trie, (TrieNode){0});
    for (size_t i = 0; i < token->pattern.length; i++) {
        char byte = token->pattern.data[i];
        size_t child = trie_child(trie, node, byte);
        if (!child) {
            child = trie_append(trie,
                                (TrieNode){.sibling = trie->nodes[node].first_child, .byte = byte});
            trie->nodes[node].first_child = child;
        }
        node = child;
    }
    trie->nodes[node].token = token;
}

static const AddedToken *trie_longest(const Trie *trie, Slice text, size_t at)
{
    const AddedToken *longest = NULL;
    for (size_t node = 0; at < text.length && (node = trie_child(trie, node, text.bytes[at])); at++)
        if (trie->nodes[node].token)
            longest = trie->nodes[node].token;
    return longest;
}

static bool touches_word(Slice text, size_t start, size_t end)
{
    return (start > 0 && char_is_word(utf8_previous(text, &start))) ||
           (end < text.length && char_is_word(utf8_next(text, &end)));
}

int32_t added_scan_next(AddedScan *scan, Slice *plain)
{
    Slice text = scan->text;
    while (scan->trie->n && scan->searched < text.length) {
        size_t start = scan->searched;
        const AddedToken *token = trie_longest(scan->trie, text, start);
        scan->searched += token ? token->pattern.length : 1;
        if (!token || (token->single_word && touches_word(text, start, scan->searched)))
            continue;
        /* The token before may have swallowed the white space that this one matches. */
        *plain = slice_part(text, scan->taken, MAX(start, scan->taken));
        if (token->lstrip)
            plain->length = skip_spaces_back(*plain, plain->length);
        scan->taken =
            token->rstrip ? skip_spaces(text, MAX(scan->searched, scan->taken)) : scan->searched;
        return token->id;
    }
    *plain = slice_part(text, scan->taken, text.length);
    return -1;
}

static AddedToken *find_token(const AddedTokens *added, int32_t id)
{
    const Vocabulary *vocabulary = &added->vocabulary;
    bool listed = id >= 0 && (size_t)id < vocabulary->n_ids && vocabulary->by_id[id];
    return listed ? &added->tokens[vocabulary->by_id[id] - 1] : NULL;
}

const AddedToken *added_token_with_id(const AddedTokens *added, int32_t id)
{
    return find_token(added, id);
}

Slice token_content(const json_t *token)
{
    return json_slice(json_is_object(token) ? json_object_get(token, "content") : token);
}

static Status add_token(AddedTokens *added, const json_t *description, int32_t id, bool special,
                        Error *err)
{
    AddedToken *token = find_token(added, id);
    if (!token) {
        RESERVE(added->tokens, added->capacity, added->vocabulary.n + 1);
        TRY(vocabulary_add(&added->vocabulary, token_content(description), id, err));
        token = &added->tokens[added->vocabulary.n - 1];
    }
    special = option_flag(description, "special", special);
    *token = (AddedToken){
        .id = id,
        .single_word = option_flag(description, "single_word", false),
        .lstrip = option_flag(description, "lstrip", false),
        .rstrip = option_flag(description, "rstrip", false),
        .normalized = option_flag(description, "normalized", !special),
        .special = special,
    };
    return OK;
}

/* As in `tokenizers`, a new token takes the next id, whatever id the file gives it. */
static int32_t id_for(const AddedTokens *added, const Vocabulary *model, Slice content)
{
    int32_t id = MAX(vocabulary_id(&added->vocabulary, content), vocabulary_id(model, content));
    return id >= 0 ? id : (int32_t)MAX(model->n_ids, added->vocabulary.n_ids);
}

Status added_tokens_load(AddedTokens *added, const json_t *list, const Vocabulary *model,
                         Error *err)
{
    static const Option known[] = {
        {"id", OPTION_COUNT},         {"content", OPTION_STRING, REQUIRED},
        {"single_word", OPTION_FLAG}, {"lstrip", OPTION_FLAG},
        {"rstrip", OPTION_FLAG},      {"normalized", OPTION_FLAG},
        {"special", OPTION_FLAG},     {0}};
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *token = json_array_get(list, i);
        if (options_check(token, known, err))
            return error_wrap(BAD_INPUT, err, "added_tokens[%zu]", i);
        Slice content = token_content(token);
        if (content.length)
            TRY(add_token(added, token, id_for(added, model, content), false, err));
    }
    return OK;
}

static Status add_numbered(AddedTokens *added, const char *number, const json_t *token,
                           const Vocabulary *model, Error *err)
{
    Slice content = token_content(token);
    if (!content.length || vocabulary_id(&added->vocabulary, content) >= 0)
        return OK;
    int32_t id = vocabulary_id(model, content);
    if (id >= 0)
        return add_token(added, token, id, false, err);
    char *end;
    long stated = strtol(number, &end, 10);
    id = !*end && stated >= 0 && stated < MAX_TOKEN_IDS ? (int32_t)stated : -1;
    if (find_token(added, id) || vocabulary_text(model, id).length)
        return bad_input(err, "added token '%s' has id %d, which belongs to another token",
                         content.bytes, id);
    return add_token(added, token, id, false, err);
}

static Status add_special(AddedTokens *added, const json_t *token, const Vocabulary *model,
                          Error *err)
{
    Slice content = token_content(token);
    if (!content.length)
        return OK;
    int32_t id = id_for(added, model, content);
    if (!find_token(added, id))
        TRY(add_token(added, token, id, true, err));
    find_token(added, id)->special = true;
    return OK;
}

Status added_tokens_complete(AddedTokens *added, const json_t *settings, const Vocabulary *model,
                             Error *err)
{
    static const char *const roles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};
    static const char *const lists[] = {"additional_special_tokens", "extra_special_tokens"};
    const char *key;
    json_t *token;
    json_object_foreach(option_get(settings, "added_tokens_decoder"), key, token)
        TRY(add_numbered(added, key, token, model, err));
    for (size_t i = 0; i < LENGTH(roles); i++)
        TRY(add_special(added, option_get(settings, roles[i]), model, err));
    for (size_t i = 0; i < LENGTH(lists); i++) {
        json_t *list = option_get(settings, lists[i]);
        for (size_t k = 0; k < json_array_size(list); k++)
            TRY(add_special(added, json_array_get(list, k), model, err));
        json_object_foreach(list, key, token) TRY(add_special(added, token, model, err));
    }
    return OK;
}

Status added_tokens_index(AddedTokens *added, const Pipeline *normalizer, Error *err)
{
    Status status = OK;
    for (size_t i = 0; !status && i < added->vocabulary.n; i++) {
        AddedToken *token = &added->tokens[i];
        Pieces content = {0};
        pieces_add(&content, vocabulary_text(&added->vocabulary, token->id));
        if (token->normalized)
            status = pipeline_run(normalizer, &content, PLACE_TEXT_START, err);
        slice_append(&token->pattern, slice_of(&content.text));
        pieces_free(&content);
        trie_insert(token->normalized ? &added->normalized : &added->raw, token);
    }
    return status;
}

void added_tokens_free(AddedTokens *added)
{
    for (size_t i = 0; i < added->vocabulary.n; i++)
        text_free(&added->tokens[i].pattern);
    vocabulary_free(&added->vocabulary);
    free(added->tokens);
    free(added->raw.nodes);
    free(added->normalized.nodes);
}
