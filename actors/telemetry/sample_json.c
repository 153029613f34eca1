#include "actors/telemetry/sample_json.h"

json_t *json_from_tokens(const Tokens *tokens)
{
    json_t *array = json_array();
    for (int i = 0; i < tokens->n; i++)
        json_array_append_new(array, json_integer(tokens->ids[i]));
    return array;
}

json_t *json_from_floats(const float *values, int n)
{
    json_t *array = json_array();
    for (int i = 0; i < n; i++)
        json_array_append_new(array, json_real(values[i]));
    return array;
}

json_t *json_add_sample(json_t *row, const Sample *sample)
{
    const Floats *logprobs = &sample->columns[SAMPLER_LOGPROB];
    json_object_set_new(row, "prompt", json_from_text(&sample->prompt_text));
    json_object_set_new(row, "response", json_from_text(&sample->response));
    json_object_set_new(row, "finish", json_string(sample->truncated ? "length" : "stop"));
    json_object_set_new(row, "prompt_ids", json_from_tokens(&sample->prompt));
    json_object_set_new(row, "response_ids", json_from_tokens(&sample->reply));
    json_object_set_new(row, "logprobs", json_from_floats(logprobs->at, logprobs->n));
    return row;
}
