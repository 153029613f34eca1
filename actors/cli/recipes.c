#include "actors/cli/recipes.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "actors/config/settings.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/spelling.h"
#include "kernels/modules.h"

#define RECIPES "configs/"
#define SUFFIX ".yaml"

/* The installed folder, or the checkout's, which a build folder links to. */
static bool find_recipes(Path *out)
{
    static const char *const PLACES[] = {TROUPE_DATA_FROM_PROGRAM "/" RECIPES, "recipes"};
    Path program;
    if (!realpath(program_path(), program.text))
        return false;
    *strrchr(program.text, '/') = '\0';
    for (size_t i = 0; i < LENGTH(PLACES); i++)
        if (realpath(path_join(program.text, PLACES[i]).text, out->text))
            return true;
    return false;
}

static int is_recipe(const struct dirent *entry)
{
    return ends_with(entry->d_name, SUFFIX);
}

static StringList recipe_names(const Path *folder)
{
    struct dirent **entries = NULL;
    int n = scandir(folder->text, &entries, is_recipe, alphasort);
    StringList names = {NEW(char *, (size_t)MAX(n, 1)), MAX(n, 0)};
    for (int i = 0; i < n; i++) {
        const char *file = entries[i]->d_name;
        names.items[i] = string_format("%.*s", (int)(strlen(file) - strlen(SUFFIX)), file);
        free(entries[i]);
    }
    free(entries);
    return names;
}

void print_recipes(void)
{
    Path folder;
    if (!find_recipes(&folder))
        return;
    StringList names = recipe_names(&folder);
    puts("Recipes:");
    for (int i = 0; i < names.n; i++)
        printf("    %s\n", names.items[i]);
    putchar('\n');
    string_list_free(&names);
}

/* A recipe is taken only by its bare name: a user's own dpo.yaml may be the file that is meant. */
static Status find_by_name(Path *out, const Path *folder, const char *operand, Error *err)
{
    const char *slash = strrchr(operand, '/'), *file = slash ? slash + 1 : operand;
    char stem[NAME_MAX + 1];
    snprintf(stem, sizeof stem, "%.*s", (int)strcspn(file, "."), file);
    Suggestion suggestion = {.typed = stem};
    StringList names = recipe_names(folder);
    for (int i = 0; i < names.n; i++)
        suggestion_offer(&suggestion, names.items[i]);
    string_list_free(&names);
    if (!suggestion.nearest[0])
        return bad_input(err,
                         "%s: No such file or directory; CONFIG is a YAML file, or one of the "
                         "recipes that `troupe run --help` lists",
                         operand);
    if (!string_is(suggestion.nearest, operand))
        return bad_input(err, "%s: No such file or directory; did you mean the recipe \"%s\"?",
                         operand, suggestion.nearest);
    *out = path_join(folder->text, operand);
    size_t length = strlen(out->text);
    snprintf(out->text + length, sizeof out->text - length, SUFFIX);
    return OK;
}

static char *path_override(const char *key, const Path *path)
{
    Text text = {0};
    text_appendf(&text, "%s='", key);
    for (const char *c = path->text; *c; c++)
        text_append(&text, *c == '\'' ? "''" : c, *c == '\'' ? 2 : 1);
    text_append(&text, "'", 1);
    return text.data;
}

/* Points the recipe's own files at `folder`, by overrides that come before the user's. */
static Status load_rebased(Config *out, const char *recipe, const Path *folder,
                           const Arguments *arguments, Error *err)
{
    Text yaml;
    TRY(file_read(recipe, MAX_CONFIG_BYTES, &yaml, err));
    Settings settings = {0};
    Status status = settings_add_yaml(&settings, recipe, &yaml, err);
    size_t most = settings.n + (size_t)arguments->n_overrides;
    StringList overrides = {NEW(char *, most + 1), 0};
    for (size_t i = 0; i < settings.n; i++) {
        const Setting *setting = &settings.items[i];
        if (setting->shape != SHAPE_SCALAR || !starts_with(setting->values.items[0], RECIPES))
            continue;
        Path path = path_join(folder->text, setting->values.items[0] + strlen(RECIPES));
        overrides.items[overrides.n++] = path_override(setting->key, &path);
    }
    for (int i = 0; i < arguments->n_overrides; i++)
        overrides.items[overrides.n++] = string_copy(arguments->overrides[i]);
    if (status == OK)
        status = config_load(out, recipe, overrides.items, overrides.n, err);
    string_list_free(&overrides);
    settings_free(&settings);
    text_free(&yaml);
    return status;
}

static bool resolves_to(const char *path, const Path *folder)
{
    Path real;
    return realpath(path, real.text) && string_is(real.text, folder->text);
}

static bool lies_in(const char *file, const Path *folder)
{
    Path real;
    if (!realpath(file, real.text))
        return false;
    *strrchr(real.text, '/') = '\0';
    return string_is(real.text, folder->text);
}

Status config_from_arguments(Config *out, const Arguments *arguments, Error *err)
{
    const char *path = arguments->operand;
    Path folder, named;
    if (find_recipes(&folder)) {
        /* A run's folder may well have the name of its recipe. */
        Error unnamed;
        bool is_absent = access(path, F_OK) != 0 && errno == ENOENT;
        if ((is_absent || is_folder(path)) && find_by_name(&named, &folder, path, &unnamed) == OK)
            path = named.text;
        else if (is_absent)
            return bad_input(err, "%s", unnamed.message);
        if (lies_in(path, &folder) && !resolves_to(RECIPES, &folder))
            return load_rebased(out, path, &folder, arguments, err);
    }
    return config_load(out, path, arguments->overrides, arguments->n_overrides, err);
}
