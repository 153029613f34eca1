/* A tokenizer's files, and a "text" to take to ids and back, alone and in a conversation. */
#include "base/memory.h"
#include "engines/text/chat.h"
#include "tests/fuzz/bundle.h"
#include "tests/fuzz/targets.h"

static void check_ids(const Tokenizer *tokenizer, const Tokens *ids)
{
    for (int i = 0; i < ids->n; i++)
        assert(ids->ids[i] >= 0 && ids->ids[i] < tokenizer_size(tokenizer));
    Text text = {0};
    tokenizer_decode_reply(tokenizer, ids->ids, MIN(ids->n, 200), &text);
    tokenizer_decode_all(tokenizer, ids->ids, MIN(ids->n, 200), &text);
    assert(is_utf8(&text));
    text_free(&text);
}

static void encode_plain(const Tokenizer *tokenizer, const Text *text)
{
    Error err;
    Tokens ids = {0};
    bool was_cut;
    Slice found;
    for (int32_t id = MIN(tokenizer_size(tokenizer), 40) - 1; id >= 0; id--)
        tokens_push(&ids, id);
    tokenizer_encode_truncated(tokenizer, text, 5, &ids, &was_cut, &err);
    tokenizer_encode_prompt(tokenizer, text, &ids, &err);
    if (tokenizer_eos(tokenizer) >= 0)
        tokenizer_encode_reply(tokenizer, text, tokenizer_eos(tokenizer), &ids, &err);
    tokenizer_sentinels(tokenizer, &ids);
    tokenizer_find_special(tokenizer, tokenizer_without_leading(tokenizer, slice_of(text)), &found);
    check_ids(tokenizer, &ids);
    tokens_free(&ids);
}

static void encode_chat(const Tokenizer *tokenizer, Slice words)
{
    Error err;
    Conversation history = {json_pack("[o]", message_create("user", slice_from("a b")))};
    json_t *answer = message_create("assistant", words);
    Tokens prompt = {0}, reply = {0};
    chat_encode_answers(tokenizer, &history, &answer, 1, 0, &prompt, &reply, &err);
    chat_turn_end(tokenizer);
    tokens_free(&prompt);
    tokens_free(&reply);
    json_decref(answer);
    conversation_free(&history);
}

void fuzz_tokenizer(Slice input)
{
    static const char *const names[] = {"tokenizer.json",
                                        "tokenizer_config.json",
                                        "special_tokens_map.json",
                                        "added_tokens.json",
                                        "config.json",
                                        "vocab.txt",
                                        "vocab.json",
                                        "merges.txt",
                                        "chat_template.jinja",
                                        NULL};
    scratch_unpack(input, names);
    Error err;
    Tokenizer *tokenizer;
    if (tokenizer_load(&tokenizer, scratch_folder(), &err))
        return;
    Slice words = bundle_find(input, "text");
    Text text = text_from(words.bytes, words.length);
    encode_plain(tokenizer, &text);
    if (tokenizer_has_chat_template(tokenizer) && is_utf8(&text))
        encode_chat(tokenizer, slice_of(&text));
    text_free(&text);
    tokenizer_destroy(tokenizer);
}
