#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "actors/library/session.h"
#include "kernels/modules.h"

static Path own_folder;

/* At once, since the loader's path may be relative to a directory that the caller then leaves. */
__attribute__((constructor)) static void note_own_folder(void)
{
    Dl_info library;
    if (dladdr(&own_folder, &library) && realpath(library.dli_fname, own_folder.text))
        *strrchr(own_folder.text, '/') = '\0';
}

Status find_program(Error *err)
{
    static const char *const places[] = {"troupe", TROUPE_PROGRAM_FROM_LIBRARY};
    for (size_t i = 0; i < LENGTH(places); i++) {
        Path program;
        if (realpath(path_join(own_folder.text, places[i]).text, program.text) &&
            is_file(program.text) && access(program.text, X_OK) == 0) {
            program_set_path(&program);
            return OK;
        }
    }
    return bad_input(err, "the actors' program is missing: install it with the library, as %s/%s",
                     own_folder.text, TROUPE_PROGRAM_FROM_LIBRARY);
}
