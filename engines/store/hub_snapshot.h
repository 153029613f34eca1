/* One commit's files in the cache. */
#pragma once

#include "engines/store/hub_repo.h"

/* The first request gives up sooner: with no network, a mistyped path should fail quickly. */
enum { FIRST_ATTEMPTS = 4, LATER_ATTEMPTS = 8 };

typedef struct {
    const HubRepo *repo;
    char commit[SHA1_DIGITS + 1];
    bool online;
    Path folder;
    Path absences; /* An empty file here records that the commit has no file of that name. */
} Snapshot;

Status hub_check_revision(const char *revision, Error *err); /* Accepts NULL. */

Snapshot snapshot_at(const HubRepo *repo, const char *commit, bool online);
/* The snapshot that the revision last stood for, if there is one. */
bool snapshot_find(const HubRepo *repo, const char *revision, Snapshot *snapshot);
bool snapshot_has(const Snapshot *snapshot, const char *file);
/* Downloads the file unless it is here already, or not to be had. */
Status snapshot_obtain(const Snapshot *snapshot, const char *name, Error *err);
Status snapshot_write_ref(const Snapshot *snapshot, const char *revision, Error *err);
