/* What an actor may fetch from its run: the models' files, and published weights. */
#pragma once

#include "base/json.h"
#include "protocol/message.h"

/* A piece is this long, unless less is asked for or its file ends. */
enum { PIECE_BYTES = 2 << 20 };

/* Each answers a MESSAGE_FETCH by one read. The caller sends and frees the MESSAGE_PIECE, which has
 * the fetch's name, part, offset, version and asker, and either the bytes or a status and error.
 *
 * A file's name is its place in the catalogue, a slash, and its name there. */
Message shelf_read_file(const json_t *catalogue, const Message *fetch);
Message shelf_read_weights(const PublishedWeights *weights, const Message *fetch);
/* The part must be on this host. */
Status shelf_read_part(const WeightPart *part, int64_t offset, size_t length, void *out,
                       Error *err);
