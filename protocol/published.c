#include "protocol/published.h"

#include <string.h>
#include <xxhash.h>

#include "protocol/endpoint.h"

uint64_t host_mark(void)
{
    HostName name = this_host();
    return XXH3_64bits(name.text, strlen(name.text));
}

bool published_part(const PublishedWeights *weights, int rank, WeightPart *out)
{
    if (rank < 0 || (size_t)rank >= weights->parts.length / sizeof *out)
        return false;
    memcpy(out, weights->parts.data + (size_t)rank * sizeof *out, sizeof *out);
    return true;
}

PublishedWeights published_copy(const PublishedWeights *weights)
{
    PublishedWeights copy = *weights;
    copy.address = text_from(weights->address.data, weights->address.length);
    copy.parts = text_from(weights->parts.data, weights->parts.length);
    return copy;
}

void published_free(PublishedWeights *weights)
{
    text_free(&weights->address);
    text_free(&weights->parts);
    *weights = (PublishedWeights){0};
}
