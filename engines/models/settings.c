#include "engines/models/settings.h"

#include <float.h>
#include <math.h>

enum { MAX_SIZE = 1 << 24 };

static const json_t *find(const Settings *settings, const char *key)
{
    const json_t *value = json_object_get(settings->json, key);
    return json_is_null(value) ? NULL : value;
}

double setting_positive(Settings *settings, const char *key, double fallback)
{
    const json_t *value = find(settings, key);
    double number = value ? json_number_value(value) : fallback;
    if (number >= FLT_MIN && number <= FLT_MAX) /* Most callers keep a float. */
        return number;
    if (number > 0)
        settings_refuse(settings, "%s is %g, outside the range of a 32-bit float", key, number);
    else
        settings_refuse(settings, "%s %s", key, value ? "must be a positive number" : "is missing");
    return 1;
}

int setting_size(Settings *settings, const char *key, int fallback)
{
    double number = setting_positive(settings, key, fallback);
    if (number == floor(number) && number <= MAX_SIZE)
        return (int)number;
    settings_refuse(settings, "%s must be a whole number up to %d", key, MAX_SIZE);
    return 1;
}

float setting_rate(Settings *settings, const char *key, double fallback)
{
    const json_t *value = find(settings, key);
    double rate = !value ? fallback : json_is_number(value) ? json_number_value(value) : -1;
    if (rate >= 0 && rate < 1)
        return (float)rate;
    settings_refuse(settings, "%s must be a number from 0 to below 1", key);
    return 0;
}

bool setting_flag(Settings *settings, const char *key, bool fallback)
{
    const json_t *value = find(settings, key);
    if (value && !json_is_boolean(value))
        settings_refuse(settings, "%s must be true or false", key);
    return value ? json_is_true(value) : fallback;
}

const char *setting_string(Settings *settings, const char *key, const char *fallback)
{
    const json_t *value = find(settings, key);
    if (value && !json_is_string(value))
        settings_refuse(settings, "%s must be a string", key);
    return json_is_string(value) ? json_string_value(value) : fallback;
}

Activation setting_activation(Settings *settings, const char *key, const char *fallback)
{
    static const struct {
        const char *name;
        Activation activation;
    } known[] = {
        {"gelu", GELU_ERF},       {"gelu_new", GELU_TANH}, {"gelu_pytorch_tanh", GELU_TANH},
        {"gelu_fast", GELU_TANH}, {"relu", RELU},          {"silu", SILU},
        {"swish", SILU},          {"tanh", TANH},
    };
    const char *name = setting_string(settings, key, fallback);
    for (size_t i = 0; i < LENGTH(known); i++)
        if (string_is(name, known[i].name))
            return known[i].activation;
    settings_refuse(settings, "%s \"%s\" is not supported", key, name);
    return RELU;
}

bool setting_is_null(const Settings *settings, const char *key)
{
    return json_is_null(json_object_get(settings->json, key));
}

void setting_must_be_off(Settings *settings, const char *key)
{
    const json_t *value = find(settings, key);
    if (value && !json_is_false(value) && !(json_is_object(value) && !json_object_size(value)))
        settings_refuse(settings, "%s is not supported", key);
}

int setting_quotient(Settings *settings, const char *key, int value, const char *by_key, int by)
{
    if (value % by != 0)
        settings_refuse(settings, "%s (%d) is no multiple of %s (%d)", key, value, by_key, by);
    return MAX(value / by, 1);
}
