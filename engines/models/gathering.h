/* ZeRO-3 (Rajbhandari et al. 2020): the replicas put a unit's weights together just before they
 * compute with it. Every replica makes the same calls. Below that stage they do nothing. */
#pragma once

#include "engines/models/model.h"

/* Makes room for the weights or the base, and points their parameters there. */
Status gathering_reserve(Model *model, bool frozen, Error *err);
void gathering_release(Model *model);

/* Before a request's first pass: gathers all but the blocks, and forgets those. */
void gathering_begin(const Model *model);
/* Also starts on the block that is needed next, if this rank has that. */
void gathering_block(const Model *model, int block, int next);
