#include "actors/telemetry/wandb/saved.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

enum { MAX_SETTINGS_BYTES = 1 << 20 };

static char *strip(char *text)
{
    text += strspn(text, " \t");
    for (size_t n = strlen(text); n && strchr(" \t", text[n - 1]); n--)
        text[n - 1] = '\0';
    return text;
}

/* The files are Python's INI, and only the section [default] counts. */
static const char *find_value(char *text, const char *name)
{
    bool counts = false;
    char *rest;
    text += starts_with(text, "\xEF\xBB\xBF") ? 3 : 0;
    for (char *line = strtok_r(text, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest)) {
        line = strip(line);
        char *value = strpbrk(line, "=:");
        if (*line == '[') {
            counts = starts_with(line, "[default]");
        } else if (counts && value) {
            *value++ = '\0';
            if (strcasecmp(strip(line), name) == 0)
                return strip(value);
        }
    }
    return NULL;
}

static char *read_value(const char *path, const char *name)
{
    Text text;
    Error err;
    if (!is_file(path))
        return NULL;
    if (file_read(path, MAX_SETTINGS_BYTES, &text, &err)) {
        log_warning("%s", err.message);
        return NULL;
    }
    const char *value = find_value(text.data, name);
    char *copy = value && *value ? string_copy(value) : NULL;
    text_free(&text);
    return copy;
}

static Path folder_in(const char *variable, Path fallback)
{
    const char *value = getenv(variable), *home = getenv("HOME");
    if (!value || !*value)
        return fallback;
    Path folder;
    snprintf(folder.text, sizeof folder.text, "%s", value);
    return home && starts_with(value, "~/") ? path_join(home, value + 2) : folder;
}

char *wandb_saved_setting(const char *name, Path *source)
{
    Path root = folder_in("WANDB_DIR", (Path){"."}), hidden = path_join(root.text, ".wandb");
    *source = is_folder(hidden.text) ? path_join(hidden.text, "settings")
                                     : path_join(root.text, "wandb/settings");
    char *value = read_value(source->text, name);
    if (value)
        return value;
    Path usual = path_join(folder_in("HOME", (Path){"."}).text, ".config/wandb");
    *source = path_join(folder_in("WANDB_CONFIG_DIR", usual).text, "settings");
    return read_value(source->text, name);
}
