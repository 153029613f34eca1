#include "actors/inputs/corpus.h"

#include "actors/steps/schedule.h"
#include "base/log.h"

/* NULL if the settings leave windows as they are. */
static const char *window_setting(const PretrainConfig *pretrain)
{
    return pretrain->curriculum.start_length ? "curriculum"
           : pretrain->reset_attention       ? "reset_attention"
           : pretrain->reset_positions       ? "reset_positions"
           : pretrain->mask_document_ends    ? "mask_document_ends"
                                             : NULL;
}

static Status holds_corpus(const DataSources *sources, int index, bool for_eval, bool *out,
                           Error *err)
{
    return sources_blame(sources, index,
                         source_is_corpus(&sources->items[index], for_eval, out, err), err);
}

static Status check_alike(const DataSources *sources, bool for_eval, bool is_corpus, Error *err)
{
    for (int i = !for_eval; i < sources->n; i++) {
        bool own;
        TRY(holds_corpus(sources, i, for_eval, &own, err));
        if (own != is_corpus)
            return bad_input(
                err,
                "%s.%d holds %s, and data.train.0 does not; distill takes either kind, "
                "but not both at once",
                sources->key, i, own ? "plain text or tokens" : "prompts or conversations");
    }
    return OK;
}

Status run_reads_corpus(const Config *config, bool *out, Error *err)
{
    *out = config->algorithm == ALGORITHM_PRETRAIN || config->algorithm == ALGORITHM_MLM;
    if (config->algorithm != ALGORITHM_DISTILL)
        return OK;
    TRY(holds_corpus(&config->data.train, 0, false, out, err));
    TRY(check_alike(&config->data.train, false, *out, err));
    TRY(check_alike(&config->data.eval, true, *out, err));
    if (!*out && window_setting(&config->pretrain))
        return bad_input(err, "pretrain.%s is for plain text, and data.train holds other rows",
                         window_setting(&config->pretrain));
    return OK;
}

static Status choose_spans(RunInputs *in, const Config *config, WindowRequest *request, Error *err)
{
    const PretrainConfig *pretrain = &config->pretrain;
    if (window_setting(pretrain))
        return bad_input(err, "pretrain.%s is not supported with an encoder-decoder model",
                         window_setting(pretrain));
    Corruption *corruption = &in->corpus.corruption;
    *corruption = (Corruption){pretrain->noise_density, pretrain->mean_span_length, inputs_eos(in)};
    TRY(corruption_settle(corruption, in->tokenizer, request->length, err));
    if (architecture_check_ids(&in->shapes[POLICY], &corruption->sentinels, err))
        return error_wrap(BAD_INPUT, err, "the tokenizer's sentinels do not fit its model");
    request->kind = CORRUPTED_SPANS;
    request->length = corruption->window;
    request->corruption = corruption;
    in->longest_prompt = corruption->input_length;
    in->longest = corruption->input_length + corruption->target_length;
    return OK;
}

static Status choose_windows(RunInputs *in, const Config *config, WindowRequest *request,
                             Error *err)
{
    if (config->algorithm == ALGORITHM_MLM) {
        in->longest = in->longest_prompt = request->length;
        request->kind = DOCUMENT_PIECES;
        request->length -= in->framing;
        return request->length >= 2
                   ? OK
                   : bad_input(err, "mlm needs a data.max_length of at least %d", in->framing + 2);
    }
    if (in->shapes[POLICY].encoder_blocks)
        return choose_spans(in, config, request, err);
    const PretrainConfig *pretrain = &config->pretrain;
    if (pretrain->curriculum.start_length > request->length)
        return bad_input(err,
                         "pretrain.curriculum.start_length (%d) is above the sequence length, %d",
                         pretrain->curriculum.start_length, request->length);
    request->kind = NEXT_TOKENS;
    in->longest_prompt = 1;
    in->longest = request->length + 1;
    return OK;
}

static Status load_held_out(RunInputs *in, const Config *config, const Encoding *encoding,
                            WindowRequest request, Error *err)
{
    request.is_held_out = true;
    request.shuffle = false;
    request.max_rows = config->eval.max_rows;
    if (config->data.split) {
        request.share = SHARE_EVAL;
    } else {
        TRY(corpus_open(&in->corpus.held_out, &config->data.eval, true, encoding, err));
        request.corpus = &in->corpus.held_out;
    }
    return windows_create(&in->corpus.eval, &in->eval, &request, err);
}

static Status check_run_length(const RunInputs *in, const Config *config, Error *err)
{
    DataOrder order = data_order_create(config, &in->train);
    int64_t rows = data_order_position(&order, data_order_steps(&order));
    data_order_destroy(&order);
    if (rows > MAX_WINDOWS)
        return bad_input(err,
                         "the run would take more than the limit of %d samples; lower steps, "
                         "epochs or tokens, or raise data.max_length",
                         MAX_WINDOWS);
    return OK;
}

Status corpus_inputs_load(RunInputs *in, const Config *config, int max_length, Error *err)
{
    bool is_bare = config->algorithm == ALGORITHM_MLM;
    int vocabulary = in->shapes[POLICY].vocabulary;
    if (in->shapes[REFERENCE].family)
        vocabulary = MIN(vocabulary, in->shapes[REFERENCE].vocabulary);
    const Encoding encoding = {in->tokenizer, vocabulary, !is_bare, is_bare ? -1 : inputs_eos(in),
                               config->data.on_invalid};
    if (!is_bare && encoding.end < 0)
        return bad_input(err,
                         "%s names no EOS token to end a document with; set eos_token_id in its "
                         "config.json",
                         config->policy.model.name);
    if (config->data.max_length > MAX(max_length, 1024)) /* Above its default, it was asked for. */
        log_warning("data.max_length is %d, but the sequences have %d tokens, the model's limit",
                    config->data.max_length, max_length);
    WindowRequest request = {.corpus = &in->corpus.documents,
                             .length = max_length,
                             .shuffle = config->data.shuffle,
                             .seed = (uint64_t)config->seed};
    TRY(choose_windows(in, config, &request, err));
    TRY(holdout_parse(&request.holdout, config->data.split, request.seed, err));
    TRY(corpus_open(&in->corpus.documents, &config->data.train, false, &encoding, err));
    TRY(windows_create(&in->corpus.train, &in->train, &request, err));
    TRY(check_run_length(in, config, err));

    double n = in->trained.rows = in->train.n;
    double tokens = 0;
    for (int i = 0; i < in->train.n_parts; i++)
        tokens += (double)windows_counts(in->corpus.train, i).tokens;
    in->trained.prompt_tokens = is_bare ? tokens + n * in->framing : n * in->longest_prompt;
    in->trained.reply_tokens = n * (in->longest - in->longest_prompt);
    return config_evaluates(config) ? load_held_out(in, config, &encoding, request, err) : OK;
}
