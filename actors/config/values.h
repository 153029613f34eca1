/* One key's value, between text and its field in Config. */
#pragma once

#include "actors/config/keys.h"
#include "actors/config/settings.h"

static inline void *field_of(const Key *key, const Config *config)
{
    return (char *)(key->item ? key->item : config) + key->offset;
}

size_t field_size(KeyType type);

/* The integer that the key's word stands for. */
static inline int word_value(const KeySpec *spec)
{
    return string_is(spec->word, "all") ? ALL : AUTO;
}

/* The key's default under the config's algorithm; NULL if it has none. */
static inline const char *key_fallback(const Key *key, const Config *config)
{
    const char *special = key->spec->fallback_for[config->algorithm];
    return special ? special : key->spec->fallback;
}

/* These three expect the field to own nothing. After a failure it may need value_free. */
Status value_read(const Key *key, const Setting *setting, Config *config, Error *err);
void value_set_default(const Key *key, Config *config);
void value_inherit(const Key *key, Config *config); /* From key->parent. */
void value_free(const Key *key, Config *config);

/* These append. */
void value_format(const Key *key, const Config *config, Text *out); /* As YAML. */
void value_describe(const KeySpec *spec, Text *out); /* What it may be: "a number from 0 to 1". */

bool value_is(const Key *key, const Config *config, const char *wanted); /* As YAML. */
bool value_is_default(const Key *key, const Config *config); /* Its own, not its parent's. */
bool value_follows_parent(const Key *key, const Config *config);
/* The key whose `unused_if` holds: this one, or one that its condition depends on. NULL if none. */
const Key *value_unused_by(const Key *key, const Config *config);
/* Whether the key has any effect, given the keys before it. */
bool value_is_used(const Key *key, const Config *config);
/* Whether a setting of an unsupported key asks for nothing. */
bool value_is_harmless(const KeySpec *spec, const Setting *setting);
