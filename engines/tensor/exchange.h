/* Sends rows to the ranks that hold their experts, and the results back. Every peer makes the same
 * calls, and each one's backward is the other. */
#pragma once

#include "engines/tensor/pass.h"

/* The peers have equal runs of some experts. At home, rows are sorted by expert; at an expert's
 * rank, by expert and then by the peer that they came from. */
typedef struct {
    const Group *peers;
    int experts;
    int32_t *counts; /* [peers, experts]: the rows that each has for each. */
    Tensor saved;    /* The same on the device, for the backward. */
} Exchange;

/* Tells the peers how many rows this rank has for each expert. A plan takes every peer to have
 * `most` for each of the first `busy` experts of this rank. */
Exchange exchange_begin(Pass *pass, const Group *peers, const Share *rows, int experts, int most,
                        int busy);
void exchange_end(Exchange *x);

/* Fills the rows that each of this rank's own experts gets, and returns their sum. */
int exchange_arrivals(const Exchange *x, Share *rows);
Var *send_to_experts(Pass *pass, const Exchange *exchange, Var *x);
/* Gives as many rows as were sent. */
Var *return_from_experts(Pass *pass, const Exchange *exchange, Var *x, int rows);
