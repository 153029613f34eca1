/* A classifier's labels: which there are, and the targets that a row's label stands for. */
#pragma once

#include "base/json.h"
#include "engines/models/task.h"
#include "protocol/batch.h"

/* {0} knows nothing yet. */
typedef struct {
    StringList names; /* One for each output. */
    Problem problem;
    json_t *seen; /* Until both are known: each distinct label as JSON, with its first place. */
} LabelSet;

/* With what the user has said, which may be nothing. */
Status label_set_begin(LabelSet *set, const Task *given, Error *err);
/* Checks a row's label or, while the names are not known, notes it. `where` is its file and line.
 */
Status label_set_admit(LabelSet *set, const json_t *label, const char *where, Error *err);
/* Decides from all that it has noted. It prefers the labels of the `stored` head, if they fit. */
Status label_set_settle(LabelSet *set, const Task *stored, Error *err);
/* A class's index, or a number for each output. The caller frees them, even after a failure. */
Status label_set_targets(const LabelSet *set, const json_t *label, Floats *out, Error *err);
void label_set_free(LabelSet *set);
Text label_names_describe(const StringList *names); /* The first few. */
