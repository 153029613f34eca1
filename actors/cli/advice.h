/* Commands for the user to copy, from a run's status. The caller frees every result. */
#pragma once

#include "actors/cli/live_run.h"

/* With `?` for whatever a terminal would act on rather than show. NULL gives "-". */
char *printable(const char *text);

/* The role that another host would help most; NULL if none can have replicas. Not to be freed. */
const char *role_to_add(const json_t *status);

/* These are NULL where they do not apply. */
char *join_command(const json_t *status);
char *scale_command(const LiveRun *run);
char *listen_command(const LiveRun *run);

/* Prints the command, indented under its purpose, and frees it. Does nothing for NULL. */
void print_advice(const char *purpose, char *command);
