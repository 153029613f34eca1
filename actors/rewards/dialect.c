#include "actors/rewards/dialect.h"

#include <stdlib.h>
#include <string.h>

#include "actors/rewards/answer.h"
#include "actors/rewards/question.h"
#include "actors/rewards/replies.h"
#include "actors/rewards/template.h"
#include "base/memory.h"
#include "engines/data/fields.h"

struct Dialect {
    const RewardSource *source;
    json_t *body;
    int body_names;
    Regex *pattern;
};

static Status check_body(const Dialect *d, Error *err)
{
    const RewardSource *source = d->source;
    if (d->body_names == (NAMES_ONE | NAMES_ALL))
        return bad_input(err, "body has both lists, such as {responses}, and fields of one sample; "
                              "use one kind");
    if (source->protocol == PROTOCOL_CUSTOM && !d->body_names)
        return bad_input(err, "body needs a place for the samples, as in "
                              "body: {texts: \"{responses}\"}; YAML needs those quotes");
    if (source->batch_size > 1 && !dialect_batches(d, NULL))
        return bad_input(err, "batch_size is above 1, but %s takes one sample a request",
                         d->body_names & NAMES_ONE ? "this body"
                                                   : PROTOCOL_NAMES[source->protocol]);
    return OK;
}

static Status prepare(Dialect *d, Error *err)
{
    const RewardSource *source = d->source;
    TRY(check_body(d, err));
    if (source->protocol == PROTOCOL_OPENAI && !source->template)
        return bad_input(err, "template is required: the judge's prompt, with "
                              "{prompt} and {response} in it");
    if (source->template && !prompt_template_names_a_field(source->template))
        return bad_input(err, "template has no place for the reply, such as {response}");
    if (source->pointer && source->pointer[0] != '/')
        return bad_input(err, "pointer must start with a slash, as in /data/scores");
    const char *label = source->label;
    if (label && source->protocol != PROTOCOL_TEI && label[strspn(label, "0123456789")])
        return bad_input(err, "label must be the output's position, from 0: %s does not name them",
                         PROTOCOL_NAMES[source->protocol]);
    if (source->pattern &&
        regex_compile(&d->pattern, source->pattern, strlen(source->pattern), err))
        return error_wrap(BAD_INPUT, err, "pattern");
    return OK;
}

Status dialect_create(Dialect **out, const RewardSource *source, Error *err)
{
    Dialect *d = NEW(Dialect, 1);
    d->source = source;
    d->body = source->body ? json_loads(source->body, 0, NULL) : json_object();
    d->body_names = template_names(d->body);
    Status status = prepare(d, err);
    if (status)
        dialect_destroy(d);
    else
        *out = d;
    return status;
}

void dialect_destroy(Dialect *d)
{
    if (!d)
        return;
    regex_destroy(d->pattern);
    json_decref(d->body);
    free(d);
}

/* vLLM applies its model's own template to a conversation, and takes one a request. */
static bool sends_messages(const Dialect *d, const json_t *question)
{
    return d->source->protocol == PROTOCOL_VLLM && !d->source->template &&
           json_is_true(json_object_get(question, "is_chat"));
}

bool dialect_batches(const Dialect *d, const json_t *question)
{
    ServiceProtocol protocol = d->source->protocol;
    return protocol != PROTOCOL_SLIME && protocol != PROTOCOL_OPENAI &&
           !(d->body_names & NAMES_ONE) && !sends_messages(d, question);
}

/* SGLang applies no template, so a chat keeps the policy's. */
static bool sends_query(const Dialect *d, const json_t *question)
{
    ServiceProtocol protocol = d->source->protocol;
    bool is_chat = json_is_true(json_object_get(question, "is_chat"));
    return !d->source->template &&
           (protocol == PROTOCOL_OPENRLHF || (protocol == PROTOCOL_SGLANG && is_chat));
}

static Status add_texts(const Dialect *d, const json_t *questions, json_t *texts, Error *err)
{
    for (size_t i = 0; i < json_array_size(questions); i++) {
        const json_t *question = json_array_get(questions, i);
        const char *template = d->source->template,
                   *usual = sends_query(d, question) ? "{query}" : "{text}";
        json_t *text;
        if (template_fill_text(template ? template : usual, question, &text, err))
            return error_wrap(BAD_INPUT, err, "template");
        /* TEI reads ["a", "b"] as one pair of texts. */
        json_array_append_new(texts,
                              d->source->protocol == PROTOCOL_TEI ? json_pack("[o]", text) : text);
    }
    return OK;
}

static json_t *usual_body(const Dialect *d, const json_t *questions, json_t *texts)
{
    const json_t *first = json_array_get(questions, 0);
    const char *model = d->source->served_model;
    switch (d->source->protocol) {
    case PROTOCOL_OPENRLHF:
        return json_pack("{sO so so}", "query", texts, "prompts",
                         questions_column(questions, "rendered_prompt"), "labels",
                         questions_column(questions, "label"));
    case PROTOCOL_SLIME:
        return json_pack("{sO sO sO}", "prompt", json_object_get(first, "rendered_prompt"),
                         "response", json_object_get(first, "response"), "label",
                         json_object_get(first, "label"));
    case PROTOCOL_VLLM:
        return json_pack("{ss* sO sb}", "model", model,
                         sends_messages(d, first) ? "messages" : "input",
                         sends_messages(d, first) ? json_object_get(first, "messages") : texts,
                         "use_activation", false);
    case PROTOCOL_SGLANG: /* Its tokenizer would put a second BOS before the query's. */
        return json_pack("{ss* sO so*}", "model", model, "text", texts,
                         "embedding_add_special_tokens",
                         sends_query(d, first) ? json_false() : NULL);
    case PROTOCOL_TEI:
        return json_pack("{sO sb sb}", "inputs", texts, "raw_scores", 1, "truncate", 1);
    case PROTOCOL_OPENAI:
        return json_pack("{ss* s[{ss sO}]}", "model", model, "messages", "role", "user", "content",
                         json_array_get(texts, 0));
    default: return json_object();
    }
}

Status dialect_write(const Dialect *d, const json_t *questions, json_t **body, Error *err)
{
    json_t *texts = json_array(), *own = NULL;
    Status status = add_texts(d, questions, texts, err);
    if (status == OK && template_fill_body(d->body, questions, &own, err))
        status = error_wrap(BAD_INPUT, err, "body");
    if (status == OK) {
        *body = usual_body(d, questions, texts);
        json_object_update_new(*body, own);
    }
    json_decref(texts);
    return status;
}

Status dialect_read(const Dialect *d, const json_t *reply, int n, json_t **answers, Error *err)
{
    const RewardSource *source = d->source;
    const Reply whole = {reply, n, answers};
    Status status;
    switch (source->protocol) {
    case PROTOCOL_OPENRLHF: status = read_openrlhf(&whole, err); break;
    case PROTOCOL_VLLM: status = read_vllm(&whole, source->label, err); break;
    case PROTOCOL_SGLANG: status = read_sglang(&whole, source->label, err); break;
    case PROTOCOL_TEI: status = read_tei(&whole, source->label, err); break;
    case PROTOCOL_OPENAI: status = read_judge(&whole, d->pattern, err); break;
    default: status = read_at_pointer(&whole, source->pointer ? source->pointer : "", err);
    }
    for (int i = 0; i < n && status; i++) {
        json_decref(answers[i]);
        answers[i] = NULL;
    }
    return status;
}
