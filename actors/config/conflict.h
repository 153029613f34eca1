/* Refusing settings that disagree, with the place where one of them was set. */
#pragma once

#include "actors/config/values.h"

typedef struct {
    const Settings *settings;
    const char *source;
    Error *err;
} Context;

/* That of section + name; NULL if it is not set. */
static inline const Setting *setting_of(const Context *context, const char *section,
                                        const char *name)
{
    char key[MAX_KEY_NAME];
    snprintf(key, sizeof key, "%s%s", section, name);
    return settings_find(context->settings, key);
}

static inline const char *place_of(const Context *context, const char *section, const char *name)
{
    const Setting *setting = setting_of(context, section, name);
    return setting ? setting->where : context->source;
}

#define conflict(context, section, name, ...) \
    (error_set((context)->err, __VA_ARGS__),  \
     error_wrap(BAD_INPUT, (context)->err, "%s", place_of(context, section, name)))
