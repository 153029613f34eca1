/* Where a model drops elements. The mask is a function of the row's key, the place and the column,
 * so it is the same in every layout, and when a block runs again. */
#include <stdlib.h>

#include "engines/models/family.h"

static Tensor upload_keys(Pass *pass, const uint64_t *keys, int n)
{
    return pass_upload(pass, tensor_shape(BYTES, n, sizeof *keys), keys);
}

void upload_dropout_keys(Pass *pass, const Model *model, const Packed *batch)
{
    if (!pass->recording || !model_has_dropout(model))
        return;
    Share own = group_share(&pass->mesh->sequence, batch->ids.n);
    Share outputs = group_share(&pass->mesh->sequence, batch->outputs.n);
    pass->dropout_keys.all = upload_keys(pass, batch->keys, batch->ids.n);
    pass->dropout_keys.own = tensor_rows(pass->dropout_keys.all, own.first, own.count);
    uint64_t *keys = NEW(uint64_t, outputs.count);
    for (int i = 0; i < outputs.count && batch->keys; i++)
        keys[i] = batch->keys[batch->outputs.ids[outputs.first + i]];
    pass->dropout_keys.outputs = upload_keys(pass, keys, outputs.count);
    free(keys);
}

bool drops(const Pass *pass, const Model *model, DropPlace place)
{
    return pass->dropout_keys.all.size && model->dropout.at[place] > 0;
}

Dropout dropout_at(const Pass *pass, const Model *model, DropPlace place, int block, Tensor keys)
{
    if (!drops(pass, model, place))
        return (Dropout){0};
    return (Dropout){model->dropout.at[place], (uint32_t)(block * N_DROP_PLACES) + place, keys};
}

Var *drop_and_add(Pass *pass, const Model *model, DropPlace place, int block, Var *y, Var *residual)
{
    bool has_all_rows =
        place == DROP_EMBEDDING || (place < DROP_FINAL && !keeps_only_outputs(pass, model, block));
    Tensor keys = has_all_rows ? pass->dropout_keys.own : pass->dropout_keys.outputs;
    dropout(pass, y, dropout_at(pass, model, place, block, keys), residual);
    return y;
}

Var *drop(Pass *pass, const Model *model, DropPlace place, int block, Var *x)
{
    return drops(pass, model, place) ? drop_and_add(pass, model, place, block, x, NULL) : x;
}

Var *project_and_add(Pass *pass, const Model *model, DropPlace place, int block, Var *x,
                     Layer layer, Var *residual)
{
    if (!drops(pass, model, place))
        return linear(pass, x, layer, residual);
    return drop_and_add(pass, model, place, block, linear(pass, x, layer, NULL), residual);
}
