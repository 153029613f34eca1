#include "actors/telemetry/data_report.h"

#include <inttypes.h>

#include "actors/telemetry/sample_json.h"

typedef struct {
    const char *name;
    const Dataset *data;
} Use;

enum { N_USES = 3 };
#define USES_OF(in)                                     \
    {                                                   \
        {"train", &(in)->train}, {"eval", &(in)->eval}, \
        {                                               \
            "lm", &(in)->lm                             \
        }                                               \
    }

static void append_tokens(const RunInputs *in, const Row *row, const int32_t *ids, int n, Text *out)
{
    int32_t last = ids[n - 1];
    bool ends = !row->is_chat && (last == tokenizer_eos(in->tokenizer) ||
                                  tokens_contain(&in->shapes[POLICY].eos, last));
    tokenizer_decode_all(in->tokenizer, ids, n - ends, out);
    text_appendf(out, "%s", ends ? "<EOS>" : "");
}

static bool is_trained(const Row *row, int i)
{
    return !row->trained.n || row->trained.ids[i];
}

/* The prompt, then the reply with its trained tokens in double brackets. */
static Text render(const RunInputs *in, const Config *config, const Row *row, const Tokens *reply)
{
    RowKind kind = config_row_kind(config);
    Text out = {0};
    if (row->is_chat || !row->prompt.length || kind == ROWS_LABELLED)
        tokenizer_decode_all(in->tokenizer, row->prompt_ids.ids, row->prompt_ids.n, &out);
    else
        text_append(&out, row->prompt.data, row->prompt.length);
    if (kind == ROWS_PROMPTS)
        text_appendf(&out, "[[up to %d generated tokens]]",
                     config->generator.sampling.max_new_tokens);
    for (int start = 0, end = 0; start < reply->n; start = end) {
        bool trained = is_trained(row, start);
        while (end < reply->n && is_trained(row, end) == trained)
            end++;
        text_appendf(&out, "%s", trained ? "[[" : "");
        append_tokens(in, row, reply->ids + start, end - start, &out);
        text_appendf(&out, "%s", trained ? "]]" : "");
    }
    return out;
}

/* Of the rows that a run takes from the data set. */
static double weight_of_part(const Dataset *data, const DataPart *part, bool is_drawn)
{
    if (data->maker.state)
        return windows_counts(data->maker.state, (int)(part - data->parts)).weight;
    double total = 0;
    for (int i = 0; i < data->n_parts; i++)
        total += data->parts[i].weight;
    return is_drawn && total > 0 ? part->weight / total : (double)part->n / data->n;
}

static void append_part(const RunInputs *in, Use use, const DataPart *part, Text *out)
{
    text_appendf(out, "%-5s  %s", use.name, part->name);
    if (part->files.n > 1)
        text_appendf(out, " (%d files)", part->files.n);
    if (use.data->maker.state) {
        WindowCounts counts = windows_counts(use.data->maker.state, (int)(part - use.data->parts));
        text_appendf(out, ": %" PRId64 " document%s, %" PRId64 " tokens, %d samples",
                     counts.documents, counts.documents == 1 ? "" : "s", counts.tokens, part->n);
    } else {
        text_appendf(out, ": %" PRId64 " rows, %" PRId64 " dropped, %d used", part->counts.read,
                     part->counts.dropped, part->n);
    }
    if (use.data->n_parts > 1)
        text_appendf(out, ", %.3g%% of the blend",
                     100 * weight_of_part(use.data, part, use.data != &in->eval));
    text_appendf(out, "\n");
}

static void append_rendered(const RunInputs *in, const Config *config, const char *name,
                            const Row *row, const Tokens *reply, Text *out)
{
    Text text = render(in, config, row, reply);
    text_appendf(out, "%s: ", name);
    text_append(out, text.data, text.length);
    text_appendf(out, "\n");
    text_free(&text);
}

/* A window's untrained tokens are marked as an example's are. */
static Status read_sample(const RunInputs *in, const Config *config, int index, Row *row,
                          Error *err)
{
    TRY(dataset_get(&in->train, index, row, err));
    for (int t = 0; config->pretrain.mask_document_ends && t < row->chosen.n; t++)
        tokens_push(&row->trained, !tokens_contain(&row->documents, t + 1));
    return OK;
}

static Status append_sample(const RunInputs *in, const Config *config, const DataPart *part,
                            Text *out, Error *err)
{
    Row row;
    TRY(read_sample(in, config, part->first, &row, err));
    bool is_one = in->train.n_parts == 1 || in->corpus.train;
    RowKind kind = config_row_kind(config);
    bool pairs = kind == ROWS_PAIRS, is_input = kind != ROWS_PROMPTS && !row.chosen.n;
    text_appendf(out, "\nThe first %s%s%s", in->corpus.train ? "sample" : "row",
                 is_one ? "" : " of ", is_one ? "" : part->name);
    if (is_input)
        text_appendf(out, ", of %d tokens:\n", row.prompt_ids.n);
    else
        text_appendf(out, ", with a prompt of %d tokens and [[the trained tokens]]:\n",
                     row.prompt_ids.n);
    append_rendered(in, config, pairs ? "chosen" : "sample", &row, &row.chosen, out);
    if (pairs)
        append_rendered(in, config, "rejected", &row, &row.rejected, out);
    if (kind == ROWS_LABELLED)
        text_appendf(out, "label: %s\n", row.label.data);
    row_free(&row);
    return OK;
}

Status data_summary(const RunInputs *in, const Config *config, Text *out, Error *err)
{
    const Use uses[N_USES] = USES_OF(in);
    for (int k = 0; k < N_USES; k++)
        for (int i = 0; i < uses[k].data->n_parts; i++)
            append_part(in, uses[k], &uses[k].data->parts[i], out);
    text_appendf(out, "longest prompt plus reply: %d tokens\n", in->longest);
    for (int i = 0; i < (in->corpus.train ? 1 : in->train.n_parts); i++)
        TRY(append_sample(in, config, &in->train.parts[i], out, err));
    return OK;
}

static json_t *json_from_counts(RowCounts counts, int n_used)
{
    return json_pack("{sIsisI}", "rows", (json_int_t)counts.read, "used", n_used, "dropped",
                     (json_int_t)counts.dropped);
}

static json_t *json_from_sources(const RunInputs *in)
{
    const Use uses[N_USES] = USES_OF(in);
    json_t *sources = json_array();
    for (int k = 0; k < N_USES; k++) {
        const Dataset *data = uses[k].data;
        for (int i = 0; i < data->n_parts; i++) {
            const DataPart *part = &data->parts[i];
            json_t *source =
                json_pack("{sssssisf}", "use", uses[k].name, "name", part->name, "files",
                          part->files.n, "share", weight_of_part(data, part, data != &in->eval));
            json_object_update_new(source, json_from_counts(part->counts, part->n));
            if (data->maker.state) {
                WindowCounts counts = windows_counts(data->maker.state, i);
                json_object_set_new(source, "documents", json_integer(counts.documents));
                json_object_set_new(source, "tokens", json_integer(counts.tokens));
            }
            json_array_append_new(sources, source);
        }
    }
    return sources;
}

Status json_add_data(json_t *object, const RunInputs *in, const Config *config, Error *err)
{
    Row row;
    TRY(read_sample(in, config, 0, &row, err));
    json_t *data = json_from_counts(in->train.counts, in->train.n);
    json_object_set_new(data, "longest", json_integer(in->longest));
    json_object_set_new(object, "data", data);
    json_object_set_new(object, "sources", json_from_sources(in));
    Text text = render(in, config, &row, &row.chosen);
    json_t *sample = json_pack("{soso}", "text", json_from_text(&text), "prompt_ids",
                               json_from_tokens(&row.prompt_ids));
    text_free(&text);
    RowKind kind = config_row_kind(config);
    if (kind == ROWS_PAIRS) {
        json_object_set_new(sample, "chosen_ids", json_from_tokens(&row.chosen));
        json_object_set_new(sample, "rejected_ids", json_from_tokens(&row.rejected));
    } else if (kind == ROWS_LABELLED) {
        json_object_set_new(sample, "label", json_loads(row.label.data, JSON_DECODE_ANY, NULL));
    } else if (kind == ROWS_EXAMPLES) {
        json_t *trained = json_array();
        for (int i = 0; i < row.chosen.n; i++)
            json_array_append_new(trained, json_integer(is_trained(&row, i)));
        json_object_set_new(sample, "response_ids", json_from_tokens(&row.chosen));
        json_object_set_new(sample, "trained", trained);
    }
    json_object_set_new(object, "sample", sample);
    row_free(&row);
    return OK;
}
