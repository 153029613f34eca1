/* What the command line of an actor that is started by hand may set. */
#pragma once

#include "actors/config/config.h"
#include "protocol/message.h"

/* Zeros are not set. */
typedef struct {
    Placement placement;
    int max_sequences, cache_tokens;
    char *model;
} GuestSettings;

/* Refuses what would change results. Free *out even after a failure. */
Status guest_settings_parse(GuestSettings *out, Role role, char *const *overrides, int n_overrides,
                            Error *err);
/* Turns the run's config, in which the role has a model, into that of this host. */
Status guest_settings_apply(const GuestSettings *settings, Role role, Config *config, Error *err);
/* For one that the run has waited for: adapts the place that the plan gives this rank. */
Status guest_settings_apply_to_rank(const GuestSettings *settings, Role role, const Message *load,
                                    Placement *placement, Error *err);
void guest_settings_free(GuestSettings *settings);
