/* Ops that take activations apart and put them together. */
#pragma once

#include "engines/tensor/pass.h"

Var *take_rows(Pass *pass, Var *x, Share rows); /* A view. */
/* A copy of x that has `part`, if there is one, from row `first` on. */
Var *replace_rows(Pass *pass, Var *x, int first, Var *part);
Var *take_columns(Pass *pass, Var *x, Share columns);
/* [left, right], `cols` wide. One of them may be NULL, for zeros. */
Var *join_columns(Pass *pass, Var *left, Var *right, int cols);
