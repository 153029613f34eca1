#include "engines/data/formats/duckdb.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/memory.h"

#define LIBRARY "libduckdb.so"

static void *open_under(const char *variable, const char *path)
{
    const char *folder = getenv(variable);
    return folder && *folder ? dlopen(path_join(folder, path).text, RTLD_NOW) : NULL;
}

static void *open_library(const char *named)
{
    if (named)
        return dlopen(named, RTLD_NOW);
    void *library = open_under("XDG_CACHE_HOME", "troupe/duckdb/lib/" LIBRARY);
    library = library ? library : open_under("HOME", ".cache/troupe/duckdb/lib/" LIBRARY);
    library = library ? library : open_under("CONDA_PREFIX", "lib/" LIBRARY);
    return library ? library : dlopen(LIBRARY, RTLD_NOW);
}

Status duckdb_load(DuckDb *out, Error *err)
{
#define DUCK_SYMBOL(result, name, parameters) {"duckdb_" #name, offsetof(DuckDb, name)},
    static const struct {
        const char *name;
        size_t offset;
    } SYMBOLS[] = {DUCK_FUNCTIONS(DUCK_SYMBOL)};
    const char *named = getenv("TROUPE_DUCKDB");
    void *library = open_library(named && *named ? named : NULL);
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
