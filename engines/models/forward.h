/* What the families' forward passes share. */
#pragma once

#include "engines/models/family.h"

const Group *row_sharers(const Pass *pass); /* The ranks that each have some rows of x. */
Tensor upload_pages(Pass *pass, const Packed *batch);
Var *embed_tokens(Pass *pass, const Model *model, const Inputs *inputs);
/* Attention and its output projection, plus the residual. In the last block only the rows that
 * the head reads go on. */
Var *attention_sublayer(Pass *pass, const Model *model, int block, Var *qkv, Var *residual,
                        const Inputs *inputs);
bool keeps_only_outputs(const Pass *pass, const Model *model, int block);
/* The MLP's last layer, plus the residual. */
Var *mlp_output(Pass *pass, const Model *model, int block, Var *x, Var *residual);

/* Dropout, which only passes that record have. `block` is 0 for a place outside the blocks. */
void upload_dropout_keys(Pass *pass, const Model *model, const Packed *batch);
Tensor upload_keys_of_rows(Pass *pass, const Packed *batch, const int32_t *rows, int n);
Dropout dropout_at(const Pass *pass, const Model *model, DropPlace place, int block, Tensor keys);
Dropout attention_dropout(const Pass *pass, const Model *model, int block, Tensor keys);
/* For the rows that this rank has of x at that place. */
Dropout own_rows_dropout(const Pass *pass, const Model *model, DropPlace place, int block);
Var *drop(Pass *pass, const Model *model, DropPlace place, int block, Var *x); /* In place. */
/* residual + dropout(layer(x)). */
Var *project_and_add(Pass *pass, Var *x, Layer layer, Dropout spec, Var *residual);
