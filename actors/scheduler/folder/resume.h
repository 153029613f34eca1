/* Whether a run may go on in its folder, and from where. */
#pragma once

#include "actors/inputs/inputs.h"
#include "actors/scheduler/folder/run_record.h"

/* Lies in a run folder until the run has ended with a model. Only such a run is ever begun again.
 */
#define UNFINISHED_FILE ".unfinished"

typedef struct {
    Path checkpoint; /* Empty: from the start. */
    int64_t step;
    bool changed; /* A change that affects results was accepted, by force or by a fork. */
    bool forked;  /* The checkpoint lies outside this run's folder. */
} ResumePoint;

bool folder_has_results(const char *output);
bool path_is_inside(const char *path, const char *folder); /* Or is the folder. */

/* Decides by `resume`, which is not `never` unless the folder has no results, and says what it
 * decided. Gives the record for the run from here on, which the caller owns. If it refuses, the
 * folder is as it was. */
Status resume_decide(ResumePoint *from, json_t **record, const Config *planned,
                     const RunInputs *inputs, const json_t *catalogue, Error *err);
