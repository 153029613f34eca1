#pragma once

#include "engines/models/family.h"

/* The whole model, as one pipeline stage. With caches, a prompt must be whole in one pass; a
 * decoder block's cache holds the prompt's keys for its attention across, then the reply's own. */
Var *t5_forward(Pass *pass, const Model *model, const Packed *batch, const Tensor *caches);
