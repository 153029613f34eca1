#include "actors/rewards/source.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/files.h"
#include "base/memory.h"

const char *const PROTOCOL_NAMES[] = {"openrlhf", "slime",  "vllm",   "sglang",
                                      "tei",      "openai", "custom", NULL};
const char *const RULE_NAMES[] = {"", "number", "exact", "regex", "length", NULL};

static bool is_name_character(char c)
{
    return isalnum((unsigned char)c) || c == '_' || c == '-' || c == '.';
}

bool is_reward_name(const char *name)
{
    size_t length = 0;
    while (is_name_character(name[length]))
        length++;
    return !name[length] && length < sizeof(RewardName);
}

size_t python_file_length(const char *python)
{
    const char *colon = strrchr(python, ':');
    return colon && colon[1] ? (size_t)(colon - python) : 0;
}

/* A command's script, or its program if that is given by a path. Its other arguments may name files
 * that it writes. */
static char *command_file(const StringList *command)
{
    static const char *const scripts[] = {".py", ".sh", ".js", ".rb", ".pl"};
    for (int word = 0; word < command->n; word++)
        for (size_t i = 0; i < LENGTH(scripts); i++)
            if (ends_with(command->items[word], scripts[i]) && is_file(command->items[word]))
                return command->items[word];
    return command->n && strchr(command->items[0], '/') ? command->items[0] : NULL;
}

char *reward_code_path(const RewardSource *source)
{
    if (source->python)
        return text_from(source->python, python_file_length(source->python)).data;
    const char *file = command_file(&source->command);
    return file ? string_copy(file) : NULL;
}

RewardName reward_name(const RewardSource *source)
{
    const char *made = source->name        ? source->name
                       : source->urls.n    ? PROTOCOL_NAMES[source->protocol]
                       : source->command.n ? "command"
                       : source->python    ? source->python + python_file_length(source->python) + 1
                       : source->model.name ? "model"
                                            : RULE_NAMES[source->rule];
    RewardName name;
    snprintf(name.text, sizeof name.text, "%s", made);
    for (char *c = name.text; *c; c++)
        if (!is_name_character(*c))
            *c = '_';
    return name;
}
