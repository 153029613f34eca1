#include "kernels/modules.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

static Path troupe_program = {"/proc/self/exe"};

const char *program_path(void)
{
    return troupe_program.text;
}

void program_set_path(const Path *path)
{
    troupe_program = *path;
}

bool module_find(Path *out, const char *name)
{
    char *program = realpath(program_path(), NULL);
    static const char *const places[] = {"", "../lib/"};
    bool found = false;
    for (size_t i = 0; program && i < LENGTH(places) && !found; i++) {
        int folder_length = (int)(strrchr(program, '/') - program);
        snprintf(out->text, sizeof out->text, "%.*s/%s%s", folder_length, program, places[i], name);
        found = is_file(out->text);
    }
    free(program);
    return found;
}
