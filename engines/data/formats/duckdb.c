#include "engines/data/formats/duckdb.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/memory.h"

#define LIBRARY "libduckdb.so"

static Path find_library(void)
{
    static const char *const PLACES[][2] = {{"XDG_CACHE_HOME", "troupe/duckdb/lib/" LIBRARY},
                                            {"HOME", ".cache/troupe/duckdb/lib/" LIBRARY},
                                            {"CONDA_PREFIX", "lib/" LIBRARY}};
    Path path;
    const char *named = getenv("TROUPE_DUCKDB");
    snprintf(path.text, sizeof path.text, "%s", named && *named ? named : LIBRARY);
    for (size_t i = 0; i < LENGTH(PLACES) && !(named && *named); i++) {
        const char *folder = getenv(PLACES[i][0]);
        if (folder && *folder && is_file(path_join(folder, PLACES[i][1]).text))
            return path_join(folder, PLACES[i][1]);
    }
    return path;
}

/* A namespace has its own C library, which numbers thread-specific keys from 0 again although each
 * thread has only one table of them. So it is made to pass over those that the program may use. */
static bool create_namespace(Lmid_t *out)
{
    void *threads = dlmopen(LM_ID_NEWLM, LIBPTHREAD_SO, RTLD_NOW);
    void *symbol = threads ? dlsym(threads, "pthread_key_create") : NULL;
    if (!symbol)
        return false;
    int (*create_key)(pthread_key_t *, void (*)(void *));
    memcpy(&create_key, &symbol, sizeof symbol);
    pthread_key_t key;
    for (int i = 0; i < PTHREAD_KEYS_MAX / 2; i++)
        create_key(&key, NULL);
    return dlinfo(threads, RTLD_DI_LMID, out) == 0;
}

/* In a namespace of its own: ZeroMQ has already brought the system's libstdc++, and conda-forge's
 * build needs the newer one that lies beside it. A process can have few namespaces, so only once.
 */
static void *open_library(void)
{
    static void *library;
    static Lmid_t space;
    if (!library && (space || create_namespace(&space)))
        library = dlmopen(space, find_library().text, RTLD_NOW);
    return library;
}

Status duckdb_load(DuckDb *out, Error *err)
{
#define DUCK_SYMBOL(result, name, parameters) {"duckdb_" #name, offsetof(DuckDb, name)},
    static const struct {
        const char *name;
        size_t offset;
    } SYMBOLS[] = {DUCK_FUNCTIONS(DUCK_SYMBOL)};
    void *library = open_library();
    for (size_t i = 0; library && i < LENGTH(SYMBOLS); i++) {
        void *function = dlsym(library, SYMBOLS[i].name);
        memcpy((char *)out + SYMBOLS[i].offset, &function, sizeof function);
        library = function ? library : NULL;
    }
    if (library)
        return OK;
    return bad_input(err,
                     "reading Parquet needs DuckDB's C library, 0.10 or later (%s). Install it "
                     "with `micromamba create -p ~/.cache/troupe/duckdb -c conda-forge libduckdb` "
                     "(conda takes the same), or set TROUPE_DUCKDB to the path of " LIBRARY,
                     dlerror());
}
