#include "engines/models/families/rotary.h"

#include <math.h>

enum { MAX_HEAD_WIDTH = 4096 };

/* Llama 3.1 slows the long wavelengths, keeps the short ones and blends those between. */
static float llama3_scaled(float frequency, Settings *rope)
{
    double factor = setting_positive(rope, "factor", REQUIRED);
    double low = setting_positive(rope, "low_freq_factor", REQUIRED);
    double high = setting_positive(rope, "high_freq_factor", REQUIRED);
    double context = setting_positive(rope, "original_max_position_embeddings", REQUIRED);
    double turns = context * frequency / (2 * M_PI);
    double kept = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
    return (float)(frequency * (kept + (1 - kept) / factor));
}

float *rotary_frequencies(Settings *settings, int head_width)
{
    if (head_width > MAX_HEAD_WIDTH) {
        settings_refuse(settings, "head_dim is above %d", MAX_HEAD_WIDTH);
        return NULL;
    }
    if (head_width % 2)
        settings_refuse(settings, "rotary embeddings need an even head_dim, not %d", head_width);
    const json_t *group = json_object_get(settings->json, "rope_scaling");
    if (!json_object_size(group))
        group = json_object_get(settings->json, "rope_parameters");
    double outer_theta = setting_positive(settings, "rope_theta", 10000);
    double outer_share = setting_positive(settings, "partial_rotary_factor", 1);

    Settings rope = {group, settings->err, settings->status};
    if (json_object_get(group, "full_attention"))
        settings_refuse(&rope, "rope_parameters by layer type are not supported");
    if (setting_positive(&rope, "partial_rotary_factor", outer_share) != 1)
        settings_refuse(&rope, "partial_rotary_factor is not supported");
    float theta = (float)setting_positive(&rope, "rope_theta", outer_theta);
    const char *type = setting_string(&rope, "rope_type", setting_string(&rope, "type", "default"));

    float *frequencies = NEW(float, head_width / 2);
    for (int i = 0; i < head_width / 2; i++) {
        /* Rounded where the models' fp32 definition rounds. */
        frequencies[i] = 1 / powf(theta, (float)(2 * i) / (float)head_width);
        if (string_is(type, "linear"))
            frequencies[i] /= (float)setting_positive(&rope, "factor", REQUIRED);
        else if (string_is(type, "llama3"))
            frequencies[i] = llama3_scaled(frequencies[i], &rope);
        else if (!string_is(type, "default"))
            settings_refuse(
                &rope, "rope type \"%s\" is not supported; use default, linear or llama3", type);
    }
    settings->status = rope.status;
    return frequencies;
}
