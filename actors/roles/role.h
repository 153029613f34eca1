/* What a config says of each role. */
#pragma once

#include "actors/config/config.h"
#include "engines/models/architecture.h"
#include "protocol/message.h"

/* For an evaluation alone no weights change, so each actor reads its own and none trains. */
typedef enum { FOR_TRAINING, FOR_EVALUATION } Purpose;

Role role_named(const char *name); /* N_ROLES if there is none. */
const Placement *role_placement(const Config *config, Role role);
const ModelSource *role_model(const Config *config, Role role);
const TrainerConfig *role_trainer(const Config *config, Role role); /* Policy or critic. */
bool role_trains(Role role, Purpose purpose);
ModelUse role_model_use(const Config *config, Role role);

static inline bool role_has_replicas(Role role)
{
    return role != POLICY && role != CRITIC;
}
