/* The policy's weights as plain fp32, a part in each rank's host memory, from which a generator of
 * any layout takes what it holds.
 *
 * A part's floats are followed by a checksum of each block of them. The checksum of that list comes
 * with the request, so any block can be checked alone, and one of another version fails. */
#pragma once

#include "actors/roles/actor.h"

size_t parts_bytes(const Actor *actor, int rank); /* Of that rank of the policy. */
/* Every rank of the policy calls it. Returns the checksum of its part. */
uint64_t parts_fill(const Actor *policy, void *part);
/* Talks to no other rank of the generator. */
Status parts_take(const Actor *generator, const PublishedWeights *weights, int64_t version,
                  Error *err);
