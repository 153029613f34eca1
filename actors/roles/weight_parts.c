#include "actors/roles/weight_parts.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "actors/roles/download.h"
#include "actors/roles/shelf.h"
#include "engines/models/weights/reshard.h"
#include "kernels/host.h"

enum { BLOCK_FLOATS = 1 << 16 };

static size_t floats_of(const Actor *actor, int rank)
{
    return reshard_part_floats(actor->model, actor->config.policy.placement.parallel, rank);
}

/* The last is short, even empty, so that no part is without bytes. */
static size_t blocks_of(size_t floats)
{
    return floats / BLOCK_FLOATS + 1;
}

static size_t block_floats(size_t floats, size_t block)
{
    return MIN(BLOCK_FLOATS, floats - block * BLOCK_FLOATS);
}

static size_t list_offset(size_t floats)
{
    return ROUND_UP(size_product(floats, sizeof(float)), sizeof(uint64_t));
}

static size_t list_bytes(size_t floats)
{
    return blocks_of(floats) * sizeof(uint64_t);
}

size_t parts_bytes(const Actor *actor, int rank)
{
    size_t floats = floats_of(actor, rank);
    return list_offset(floats) + list_bytes(floats);
}

uint64_t parts_fill(const Actor *policy, void *part)
{
    size_t floats = floats_of(policy, actor_mesh(policy)->all.rank), blocks = blocks_of(floats);
    float *values = part;
    uint64_t *list = (uint64_t *)part + list_offset(floats) / sizeof *list;
    reshard_export(policy->model, values);
    PARALLEL_FOR(policy->device, floats / 4)
    for (size_t i = 0; i < blocks; i++)
        list[i] = XXH3_64bits(values + i * BLOCK_FLOATS, block_floats(floats, i) * sizeof *values);
    return XXH3_64bits(list, list_bytes(floats));
}

/* One rank's part, as a generator reads it. */
typedef struct {
    WeightPart part;
    int rank;
    size_t floats;
    bool is_near;
    uint64_t *list; /* NULL until something is read. */
    float *kept;    /* The last block of which only some was wanted, or NULL. */
    size_t kept_block;
} Source;

typedef struct {
    const Actor *generator;
    const PublishedWeights *weights;
    int64_t version;
    Source *sources;
} Reader;

static Status append_piece(void *cursor, int64_t offset UNUSED, const Text *bytes,
                           Error *err UNUSED)
{
    char **at = cursor;
    memcpy(*at, bytes->data, bytes->length);
    *at += bytes->length;
    return OK;
}

static Status get_bytes(const Reader *r, const Source *s, size_t offset, size_t length, void *out,
                        Error *err)
{
    if (s->is_near)
        return shelf_read_part(&s->part, (int64_t)offset, length, out, err);
    Download download = {.version = r->version,
                         .part = s->rank,
                         .start = (int64_t)offset,
                         .bytes = (int64_t)(offset + length),
                         .sink = append_piece,
                         .context = &out};
    return download_run(r->generator->line, &download, err);
}

static Status check(const Source *s, const void *bytes, size_t length, uint64_t checksum,
                    Error *err)
{
    kernel_launches++;
    if (XXH3_64bits(bytes, length) != checksum)
        return failure(err, "those of the policy's rank %d fail their checksum", s->rank);
    return OK;
}

static Status get_list(const Reader *r, Source *s, Error *err)
{
    TRY(get_bytes(r, s, list_offset(s->floats), list_bytes(s->floats), s->list, err));
    return check(s, s->list, list_bytes(s->floats), s->part.checksum, err);
}

static Status open_source(const Reader *r, int rank, Error *err)
{
    Source *s = &r->sources[rank];
    *s = (Source){.rank = rank, .floats = floats_of(r->generator, rank)};
    if (!published_part(r->weights, rank, &s->part) ||
        (size_t)s->part.bytes != list_offset(s->floats) + list_bytes(s->floats))
        return failure(err, "they are not of this model and the policy's layout");
    s->list = NEW(uint64_t, blocks_of(s->floats));
    s->is_near = !r->generator->fetches && s->part.host == host_mark();
    Status status = get_list(r, s, err);
    if (status == OK || !s->is_near || !r->generator->line)
        return status;
    /* Containers may share a host's name, but not its processes. */
    s->is_near = false;
    return get_list(r, s, err);
}

static Status get_blocks(const Reader *r, const Source *s, size_t first, size_t n, float *out,
                         Error *err)
{
    size_t start = first * BLOCK_FLOATS, count = MIN(n * BLOCK_FLOATS, s->floats - start);
    TRY(get_bytes(r, s, start * sizeof *out, count * sizeof *out, out, err));
    for (size_t i = 0; i < n; i++)
        TRY(check(s, out + i * BLOCK_FLOATS, block_floats(s->floats, first + i) * sizeof *out,
                  s->list[first + i], err));
    return OK;
}

static Status keep_block(const Reader *r, Source *s, size_t block, Error *err)
{
    if (s->kept && s->kept_block == block)
        return OK;
    s->kept = s->kept ? s->kept : NEW(float, MIN(BLOCK_FLOATS, s->floats));
    s->kept_block = block;
    return get_blocks(r, s, block, 1, s->kept, err);
}

static Status read_floats(void *reader, int rank, size_t first, size_t count, float *out,
                          Error *err)
{
    const Reader *r = reader;
    Source *s = &r->sources[rank];
    if (!s->list)
        TRY(open_source(r, rank, err));
    assert(first + count <= s->floats);
    for (size_t n; count; first += n, out += n, count -= n) {
        size_t block = first / BLOCK_FLOATS, skipped = first % BLOCK_FLOATS;
        if (!skipped && count >= BLOCK_FLOATS) {
            n = count / BLOCK_FLOATS * BLOCK_FLOATS;
            TRY(get_blocks(r, s, block, n / BLOCK_FLOATS, out, err));
        } else {
            n = MIN(count, BLOCK_FLOATS - skipped);
            TRY(keep_block(r, s, block, err));
            memcpy(out, s->kept + skipped, n * sizeof *out);
        }
    }
    return OK;
}

Status parts_take(const Actor *generator, const PublishedWeights *weights, int64_t version,
                  Error *err)
{
    Parallel layout = generator->config.policy.placement.parallel;
    Reader reader = {generator, weights, version, NEW(Source, parallel_ranks(layout))};
    Status status = reshard_import(generator->model, layout, read_floats, &reader, err);
    for (Source *s = reader.sources; s < reader.sources + parallel_ranks(layout); s++) {
        free(s->list);
        free(s->kept);
    }
    free(reader.sources);
    return status;
}
