#include "engines/store/hub_variables.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { MAX_TOKEN_BYTES = 65536, LONGEST_TIMEOUT = 86400 };

static const char *variable_or(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

/* The value of $NAME or ${NAME} at *at, which then moves past it. NULL if none that is set is. */
static const char *take_reference(const char **at)
{
    if (**at != '$')
        return NULL;
    bool braced = (*at)[1] == '{';
    const char *start = *at + 1 + braced, *end = start;
    while (isalnum((unsigned char)*end) || *end == '_')
        end++;
    Text name = text_from(start, (size_t)(end - start));
    const char *value = !braced || *end == '}' ? getenv(name.data) : NULL;
    text_free(&name);
    if (value)
        *at = end + braced;
    return value;
}

/* Where no shell has set the variable, as in a container's or a job's settings, ~ and $NAME are
 * still in it. */
static Path path_variable(const char *name, Path fallback)
{
    const char *at = variable_or(name, NULL);
    if (!at)
        return fallback;
    bool in_home = starts_with(at, "~/") || string_is(at, "~");
    Text expanded = text_from("", 0);
    text_appendf(&expanded, "%s", in_home ? variable_or("HOME", ".") : "");
    for (at += in_home; *at;) {
        const char *value = take_reference(&at);
        if (value)
            text_appendf(&expanded, "%s", value);
        else
            text_append(&expanded, at++, 1);
    }
    Path path;
    snprintf(path.text, sizeof path.text, "%s", expanded.data);
    text_free(&expanded);
    return path;
}

static Path home(void)
{
    Path caches = path_variable("XDG_CACHE_HOME", path_join(variable_or("HOME", "."), ".cache"));
    return path_variable("HF_HOME", path_join(caches.text, "huggingface"));
}

const char *hub_endpoint(void)
{
    return variable_or("HF_ENDPOINT", "https://huggingface.co");
}

Path hub_cache_root(void)
{
    return path_variable("HF_HUB_CACHE",
                         path_variable("HUGGINGFACE_HUB_CACHE", path_join(home().text, "hub")));
}

bool hub_flag(const char *name)
{
    const char *value = variable_or(name, "");
    return !strcasecmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") ||
           !strcasecmp(value, "true");
}

const char *hub_offline_variable(bool for_data)
{
    if (for_data && hub_flag("HF_DATASETS_OFFLINE"))
        return "HF_DATASETS_OFFLINE";
    /* The newer decides if it is set, also to no. */
    const char *name =
        variable_or("HF_HUB_OFFLINE", NULL) ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    return hub_flag(name) ? name : NULL;
}

Status hub_read_seconds(const char *name, const char *fallback, long *out, Error *err)
{
    const char *value = variable_or(name, fallback);
    char *end;
    long seconds = strtol(value, &end, 10);
    if (*end || seconds < 1)
        return bad_input(err, "%s must be a whole number of seconds, not \"%s\"", name, value);
    *out = MIN(seconds, LONGEST_TIMEOUT);
    return OK;
}

static char *first_word(const char *text)
{
    text += starts_with(text, "\xEF\xBB\xBF") ? 3 : 0;
    text += strspn(text, " \t\r\n");
    return *text ? text_from(text, strcspn(text, " \t\r\n")).data : NULL;
}

Status hub_find_token(char **token, Path *source, Error *err)
{
    static const char *const NAMES[] = {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"};
    if (hub_flag("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return OK;
    for (size_t i = 0; i < LENGTH(NAMES); i++) {
        snprintf(source->text, sizeof source->text, "%s", NAMES[i]);
        if ((*token = first_word(variable_or(NAMES[i], ""))))
            return OK;
    }
    *source = path_variable("HF_TOKEN_PATH", path_join(home().text, "token"));
    if (!is_file(source->text))
        return OK;
    Text content;
    TRY(file_read(source->text, MAX_TOKEN_BYTES, &content, err));
    *token = first_word(content.data);
    text_free(&content);
    return OK;
}
