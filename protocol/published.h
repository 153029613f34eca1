/* Where a published version of the policy, or a lent base, lies. */
#pragma once

#include <stdint.h>

#include "base/text.h"

/* One policy rank's bytes, in memory that any process of its host can read. It travels as it is. */
typedef struct {
    uint64_t host; /* As host_mark gives it. */
    int32_t pid, descriptor;
    int64_t bytes; /* 0 if they are only on a GPU so far. */
    uint64_t checksum;
} WeightPart;

/* They do not change while a request names them. */
typedef struct {
    Text address; /* Of the whole, for the device that holds it; empty if there is no whole. */
    int64_t bytes;
    uint64_t checksum;
    Text parts; /* A WeightPart for each rank that publishes. */
} PublishedWeights;

uint64_t host_mark(void); /* Of this host's name. */

/* False if that rank has published nothing. */
bool published_part(const PublishedWeights *weights, int rank, WeightPart *out);
PublishedWeights published_copy(const PublishedWeights *weights);
void published_free(PublishedWeights *weights);
