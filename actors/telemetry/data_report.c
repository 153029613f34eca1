#include "actors/telemetry/data_report.h"

#include "actors/telemetry/sample_json.h"

static void append_reply(const RunInputs *in, const Tokens *reply, Text *out)
{
    int32_t last = reply->ids[reply->n - 1];
    bool ends =
        last == tokenizer_eos(in->tokenizer) || tokens_contain(&in->shapes[POLICY].eos, last);
    tokenizer_decode_all(in->tokenizer, reply->ids, reply->n - ends, out);
    text_appendf(out, "%s", ends ? "<EOS>" : "");
}

/* The prompt, then the trained tokens in double brackets. `reply` is NULL if it is generated. */
static Text render(const RunInputs *in, const Config *config, const Tokens *reply)
{
    const Row *row = &in->train.rows[0];
    Text out = {0};
    if (row->is_chat)
        tokenizer_decode_all(in->tokenizer, row->prompt_ids.ids, row->prompt_ids.n, &out);
    else
        text_append(&out, row->prompt.data, row->prompt.length);
    text_appendf(&out, "[[");
    if (reply && row->is_chat)
        tokenizer_decode_all(in->tokenizer, reply->ids, reply->n, &out);
    else if (reply)
        append_reply(in, reply, &out);
    else
        text_appendf(&out, "up to %d generated tokens", config->generator.sampling.max_new_tokens);
    text_appendf(&out, "]]");
    return out;
}

static void append_rendered(const RunInputs *in, const Config *config, const char *name,
                            const Tokens *reply, Text *out)
{
    Text text = render(in, config, reply);
    text_appendf(out, "%s: ", name);
    text_append(out, text.data, text.length);
    text_appendf(out, "\n");
    text_free(&text);
}

Text data_summary(const RunInputs *in, const Config *config)
{
    Text out = {0};
    const Row *row = &in->train.rows[0];
    text_appendf(&out, "%s: %d rows, %d dropped, %d used\n", config->data.train,
                 in->train.n + in->train.dropped, in->train.dropped, in->train.n);
    if (config->data.eval)
        text_appendf(&out, "%s: %d used\n", config->data.eval, in->eval.n);
    text_appendf(&out, "longest prompt plus reply: %d tokens\n\n", in->longest);
    text_appendf(&out, "The first row, with a prompt of %d tokens and [[the trained tokens]]:\n",
                 row->prompt_ids.n);
    if (config_row_kind(config) == ROWS_PAIRS) {
        append_rendered(in, config, "chosen", &row->chosen, &out);
        append_rendered(in, config, "rejected", &row->rejected, &out);
    } else {
        append_rendered(in, config, "sample", NULL, &out);
    }
    return out;
}

void json_add_data(json_t *object, const RunInputs *in, const Config *config)
{
    const Row *row = &in->train.rows[0];
    bool pairs = config_row_kind(config) == ROWS_PAIRS;
    json_object_set_new(object, "data",
                        json_pack("{sisisisi}", "rows", in->train.n + in->train.dropped, "used",
                                  in->train.n, "dropped", in->train.dropped, "longest",
                                  in->longest));
    Text text = render(in, config, pairs ? &row->chosen : NULL);
    json_t *sample = json_pack("{soso}", "text", json_from_text(&text), "prompt_ids",
                               json_from_tokens(&row->prompt_ids));
    text_free(&text);
    if (pairs) {
        json_object_set_new(sample, "chosen_ids", json_from_tokens(&row->chosen));
        json_object_set_new(sample, "rejected_ids", json_from_tokens(&row->rejected));
    }
    json_object_set_new(object, "sample", sample);
}
