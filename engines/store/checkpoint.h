/* A run's checkpoint-N folders, each of which appears whole or not at all. Steps start at 0.
 * One save is under way at a time, from its begin to its commit or abandon; any thread may do it.
 */
#pragma once

#include <stdint.h>

#include "base/files.h"

/* Newest first. The caller frees `steps`. */
typedef struct {
    int64_t *steps;
    int n;
} CheckpointList;

CheckpointList checkpoint_list(const char *run_folder); /* By name alone. */
Path checkpoint_path(const char *run_folder, int64_t step);

/* Makes an empty folder to write into, and removes what interrupted saves have left. */
Status checkpoint_begin(const char *run_folder, int64_t step, Path *partial, Error *err);
/* Flushes that folder to disk with a manifest and names it, in place of any of the same step. */
Status checkpoint_commit(const char *run_folder, int64_t step, Error *err);
void checkpoint_abandon(const char *run_folder, int64_t step);
void checkpoint_prune(const char *run_folder, int keep); /* Below 1, keeps all. */

/* FAILED if it is damaged. BAD_INPUT if it may be whole, but is of a newer format or is not ours to
 * read. Files that the manifest does not list are ignored. */
Status checkpoint_verify(const char *folder, int64_t *step, Error *err);
bool is_checkpoint(const char *folder); /* Whole or damaged, under any name. */
/* The newest good one, or -1 if there are none at all. Damaged newer ones are warned of and renamed
 * to checkpoint-N.damaged. If none is good, that is BAD_INPUT and nothing is renamed. */
Status checkpoint_find_newest(const char *run_folder, int64_t *step, Error *err);
