/* The weights that LoRA leaves alone. Actors on one device keep one copy between them. */
#pragma once

#include "actors/roles/actor.h"

bool role_has_adapter(const Config *config, Role role);
/* Gives a new model the role's adapter, or freezes it whole if it is to share its base. */
Status base_declare(Actor *actor, const char *folder, Error *err);
/* Maps a shared base: new memory for the lender, the lender's for a borrower. */
Status base_map(Actor *actor, const PublishedWeights *lent, Error *err);
void base_unmap(Actor *actor); /* Accepts one that shares nothing. */
