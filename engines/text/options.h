/* Checks and reads the members of an object in a tokenizer file. A null member counts as absent. */
#pragma once

#include "base/json.h"
#include "engines/text/unicode.h"

typedef enum {
    OPTION_FLAG,
    OPTION_NUMBER,
    OPTION_COUNT,
    OPTION_STRING,
    OPTION_CHARACTER,
    OPTION_LIST,
    OPTION_OBJECT,
} OptionType;

enum { REQUIRED = true };

typedef struct {
    const char *name;
    OptionType type;
    bool required;
    const char *const *choices; /* For strings; ends in NULL. */
} Option;

/* `known` ends in an option without a name. Any other member but "type" is refused. */
Status options_check(const json_t *object, const Option *known, Error *err);

bool is_count(const json_t *value);     /* A whole number from 0 to INT32_MAX. */
Slice json_slice(const json_t *string); /* Empty unless it is a string. */

json_t *option_get(const json_t *object, const char *name); /* NULL if absent. */
bool option_flag(const json_t *object, const char *name, bool otherwise);
int32_t option_count(const json_t *object, const char *name, int32_t otherwise);
Slice option_string(const json_t *object, const char *name, const char *otherwise);
/* The position of the member in `choices`, which ends in NULL. */
int option_choice(const json_t *object, const char *name, const char *const *choices,
                  int otherwise);
