/* Typed reads from config.json. The first error sticks, so a family reads on and checks once. */
#pragma once

#include "base/json.h"
#include "kernels/kernels.h"

typedef struct {
    const json_t *json;
    Error *err;
    Status status;
} Settings;

enum { REQUIRED = 0 };

/* An absent or null key gives the fallback. After an error, a harmless value comes back. */
int setting_size(Settings *settings, const char *key, int fallback);
double setting_positive(Settings *settings, const char *key, double fallback);
float setting_rate(Settings *settings, const char *key, double fallback); /* From 0 to below 1. */
bool setting_flag(Settings *settings, const char *key, bool fallback);
const char *setting_string(Settings *settings, const char *key, const char *fallback);
Activation setting_activation(Settings *settings, const char *key, const char *fallback);
/* For the few keys whose null means something other than their default. */
bool setting_is_null(const Settings *settings, const char *key);

/* Refuses the key unless it is absent, null, false or empty. */
void setting_must_be_off(Settings *settings, const char *key);
/* Divides, or refuses if there is a remainder. */
int setting_quotient(Settings *settings, const char *key, int value, const char *by_key, int by);

#define settings_refuse(settings, ...) \
    ((settings)->status =              \
         (settings)->status ? (settings)->status : bad_input((settings)->err, __VA_ARGS__))
