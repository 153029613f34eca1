/* From a trainer's saved state to the folder that the run itself would have saved at that step. */
#pragma once

#include "engines/models/model.h"

typedef struct {
    DType dtype;
    bool is_critic;
    bool average;      /* In place of the weights. */
    bool adapter_only; /* Otherwise an adapter is merged into its base, which is located by name. */
    json_t *base_files; /* {name: {"digest": hex}} of the base as it was trained on; may be NULL. */
} StateExport;

/* `to` exists. Tensors pass through the host in pieces, and `device` only lends its threads. */
Status state_export(Device *device, const char *from, const StateExport *request, const char *to,
                    Error *err);
