/* What a run would change by going on from an earlier one's state, and what is said about it. */
#pragma once

#include "actors/scheduler/folder/resume.h"

typedef struct {
    const Config *config;
    const RunInputs *inputs;
    const json_t *catalogue;

    /* From terms_compare. */
    json_t *record;
    Config before;
    Changes changes; /* Those of files are among the results. */

    int64_t steps_taken, rows_taken, tokens_taken; /* From terms_check_length. */
} Terms;

/* With the record in `folder`, in place of any compared before. */
Status terms_compare(Terms *terms, const char *folder, Error *err);
Status terms_refuse_changes(const Terms *terms, const ResumePoint *from, Error *err);
/* Refuses a limit that the checkpoint has already passed. */
Status terms_check_length(Terms *terms, const ResumePoint *from, Error *err);
/* Logs the changes, and notes in `from` and `record` those that affect results. */
void terms_accept(const Terms *terms, ResumePoint *from, json_t *record, const char *by);
void terms_release(Terms *terms);
