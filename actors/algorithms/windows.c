#include "actors/algorithms/windows.h"

static void add_window(const PretrainConfig *config, Row *row, int length, Batch *batch)
{
    Sample *sample = batch_add(batch);
    row->chosen.n = MIN(row->chosen.n, length);
    sample->prompt = tokens_copy(&row->prompt_ids);
    sample->reply = tokens_copy(&row->chosen);
    for (int i = 0; i < row->documents.n && row->documents.ids[i] <= sample->reply.n; i++) {
        int start = row->documents.ids[i];
        if (config->mask_document_ends)
            sample_column(sample, UNTRAINED)[start - 1] = 1;
        /* The last token is only a target. */
        if ((config->reset_attention || config->reset_positions) && start < sample->reply.n)
            tokens_push(&sample->documents, start);
    }
    sample->resets_attention = sample->documents.n && config->reset_attention;
    sample->resets_positions = sample->documents.n && config->reset_positions;
}

static void add_text(const Run *run, Rollout *rollout)
{
    const PretrainConfig *config = &run->config->pretrain;
    if (!run->inputs.corpus.train || run->inputs.shapes[POLICY].encoder_blocks) {
        rollout_add_examples(rollout);
        return;
    }
    int length = run->inputs.train.maker.tokens;
    if (!rollout->evaluating)
        length = curriculum_length(&config->curriculum, length, rollout->step);
    for (int i = 0; i < rollout->n_rows; i++)
        add_window(config, &rollout->rows[i], length, &rollout->batch);
}

Status collect_text(Run *run, Rollout *rollout, Error *err)
{
    add_text(run, rollout);
    if (!batch_trained_tokens(&rollout->batch))
        return bad_input(err, "pretrain.mask_document_ends leaves the batch no target, as each of "
                              "its documents has one token");
    return OK;
}
