/* Which files of a folder or a Hub data set make a split, by the rules of `datasets`. */
#pragma once

#include "engines/data/file_format.h"

typedef struct {
    const char *name;           /* For messages. */
    const char *subset, *split; /* Either may be NULL. */
    bool for_eval;              /* The split is then validation or test by default, not train. */
    bool one_format;   /* Only the commonest, as repositories hold the same rows in several. */
    FileFormat format; /* If it is given, a file's extension need not say. */
} SplitQuery;

/* A HubChooser, whose context is a SplitQuery. */
Status split_choose(const void *context, const char *folder, const StringList *names,
                    StringList *chosen, Error *err);
