/* Where a model drops elements. The mask is a function of the row's key, the place and the column,
 * so it is the same in every layout, and when a block runs again. */
#include <stdlib.h>

#include "engines/models/forward.h"

static Tensor upload_keys(Pass *pass, const uint64_t *keys, int n)
{
    return pass_upload(pass, tensor_shape(BYTES, n, sizeof *keys), keys);
}

Tensor upload_keys_of_rows(Pass *pass, const Packed *batch, const int32_t *rows, int n)
{
    uint64_t *keys = NEW(uint64_t, n);
    for (int i = 0; i < n && rows; i++)
        keys[i] = batch->keys[rows[i]];
    Tensor uploaded = upload_keys(pass, keys, n);
    free(keys);
    return uploaded;
}

void upload_dropout_keys(Pass *pass, const Model *model, const Packed *batch)
{
    if (!pass->recording || !model_has_dropout(model))
        return;
    Share own = group_share(&pass->mesh->sequence, batch->ids.n);
    Share outputs = group_share(&pass->mesh->sequence, batch->outputs.n);
    pass->dropout_keys.all = upload_keys(pass, batch->keys, batch->ids.n);
    pass->dropout_keys.own = tensor_rows(pass->dropout_keys.all, own.first, own.count);
    const int32_t *rows = batch->keys ? batch->outputs.ids + outputs.first : NULL;
    pass->dropout_keys.outputs = upload_keys_of_rows(pass, batch, rows, outputs.count);
}

Dropout dropout_at(const Pass *pass, const Model *model, DropPlace place, int block, Tensor keys)
{
    if (!pass->dropout_keys.all.size || model->dropout.at[place] == 0)
        return (Dropout){0};
    return (Dropout){model->dropout.at[place], (uint32_t)(block * N_DROP_PLACES) + place, keys};
}

Dropout attention_dropout(const Pass *pass, const Model *model, int block, Tensor keys)
{
    Dropout spec = dropout_at(pass, model, DROP_ATTENTION, block, keys);
    spec.first_col = pass->mesh->tensor.rank * model->heads.queries +
                     group_share(&pass->mesh->context, model->heads.queries).first;
    return spec;
}

Dropout own_rows_dropout(const Pass *pass, const Model *model, DropPlace place, int block)
{
    bool has_all_rows =
        place == DROP_EMBEDDING || (place < DROP_FINAL && !keeps_only_outputs(pass, model, block));
    Tensor keys = has_all_rows ? pass->dropout_keys.own : pass->dropout_keys.outputs;
    return dropout_at(pass, model, place, block, keys);
}

Var *drop(Pass *pass, const Model *model, DropPlace place, int block, Var *x)
{
    dropout(pass, x, own_rows_dropout(pass, model, place, block), NULL);
    return x;
}

Var *project_and_add(Pass *pass, Var *x, Layer layer, Dropout spec, Var *residual)
{
    if (spec.rate == 0)
        return linear(pass, x, layer, residual);
    Var *y = linear(pass, x, layer, NULL);
    dropout(pass, y, spec, residual);
    return y;
}
