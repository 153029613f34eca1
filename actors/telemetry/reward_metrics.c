#include "actors/telemetry/reward_metrics.h"

#include <stdlib.h>

#include "actors/rewards/answer.h"
#include "base/memory.h"

/* `sums` maps each metric's name to its sum and count. */
static void tally(json_t *sums, char *name, double value)
{
    double sum = 0, count = 0;
    json_unpack(json_object_get(sums, name), "[ff]", &sum, &count);
    json_object_set_new(sums, name, json_pack("[ff]", sum + value, count + 1));
    free(name);
}

void report_source(Metrics *metrics, Batch *batch, const RewardSource *source,
                   json_t *const *answers, bool itemized)
{
    RewardName name = reward_name(source);
    json_t *sums = json_object(), *value;
    const char *key;
    int n_failed = 0;
    for (int i = 0; i < batch->n; i++) {
        Sample *sample = &batch->samples[i];
        double score = answer_score(answers[i]);
        n_failed += isnan(score) && !answer_is_skipped(answers[i], source);
        Floats *parts = &sample->score_parts;
        if (itemized) {
            parts->at = alloc_resized(parts->at, (size_t)parts->n + 1, sizeof *parts->at);
            parts->at[parts->n++] = (float)score;
        }
        if (isnan(score) || sample->greedy || !sample_is_scored(sample))
            continue;
        if (itemized)
            tally(sums, string_format("reward/%s", name.text), score);
        json_object_foreach(json_object_get(answers[i], "scores"), key, value)
            tally(sums, string_format("reward/%s/%s", name.text, key), json_number_value(value));
    }
    if (itemized && source_is_outside(source))
        tally(sums, string_format("reward_failed/%s", name.text), n_failed);
    json_object_foreach(sums, key, value) metrics_set(
        metrics, key,
        json_real_value(json_array_get(value, 0)) / json_real_value(json_array_get(value, 1)));
    json_decref(sums);
}

void report_unscored(Metrics *metrics, const Batch *batch, bool even_if_none)
{
    int n = 0;
    for (int i = 0; i < batch->n; i++)
        n += !sample_is_scored(&batch->samples[i]);
    if (n || even_if_none)
        metrics_set(metrics, "reward_failed", n);
}
