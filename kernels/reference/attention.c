#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/reference/reference.h"

/* A page holds the key and value columns of its tokens' qkv rows. */
int reference_page_size(Heads heads)
{
    return PAGE_TOKENS * 2 * heads.keys * heads.width;
}

void reference_rotate(Device *device UNUSED, Tensor qkv, Tensor angles, Heads heads, bool inverse)
{
    int half = heads.width / 2;
    for (int row = 0; row < qkv.rows; row++) {
        for (int pair = 0; pair < (heads.queries + heads.keys) * half; pair++) {
            int i = pair % half, col = pair / half * heads.width + i;
            double a = AT(qkv, row, col), b = AT(qkv, row, col + half);
            double cosine = AT(angles, row, i), sine = AT(angles, row, half + i);
            sine = inverse ? -sine : sine;
            AT(qkv, row, col) = (float)(a * cosine - b * sine);
            AT(qkv, row, col + half) = (float)(b * cosine + a * sine);
        }
    }
}

/* One query head at one position. */
typedef struct {
    const Attention *attention;
    Span span;
    int row, col;   /* Of the query in qkv, and of its result in y. */
    int key, value; /* Offsets from keys_at. */
    int head, position;
    int first_key, end_key; /* The positions that it sees. */
} Query;

static float *keys_at(const Attention *a, Tensor qkv, Span span, int position)
{
    if (a->cache.data) {
        int page = ((int32_t *)a->pages.data)[span.source + position / PAGE_TOKENS];
        return &AT(a->cache, page, position % PAGE_TOKENS * (a->cache.cols / PAGE_TOKENS));
    }
    int row = position < span.past ? span.source + position : span.row + position - span.past;
    return &AT(qkv, row, a->heads.queries * a->heads.width);
}

static Query query_at(const Attention *a, Span span, int index)
{
    Heads h = a->heads;
    int offset = index / h.queries, head = index % h.queries;
    int key = head / (h.queries / h.keys) * h.width;
    int end_key = a->keys == KEYS_PROMPT ? (span.past ? span.prompt : 0)
                                         : span.past + (a->causal ? offset + 1 : span.length);
    return (Query){.attention = a,
                   .span = span,
                   .row = span.row + offset,
                   .col = head * h.width,
                   .key = key,
                   .value = key + h.keys * h.width,
                   .head = head,
                   .position = span.past + offset,
                   .first_key = a->keys == KEYS_REPLY ? span.prompt : 0,
                   .end_key = end_key};
}

static int bias_row(Query q, int key)
{
    int reach = q.attention->bias.rows / 2;
    return reach + MAX(-reach, MIN(key - q.position, reach));
}

/* What dropout multiplies the key's weight by. */
static double kept(Query q, int key)
{
    Dropout d = q.attention->dropout;
    if (d.rate == 0)
        return 1;
    DropStream stream =
        drop_stream(((uint64_t *)d.keys.data)[q.row], d.site, (uint32_t)(d.first_col + q.head));
    return drop_keeps(stream, (uint32_t)key, drop_threshold(d.rate)) ? drop_scale(d.rate) : 0;
}

static double dot(const float *a, const float *b, int n)
{
    double sum = 0;
    for (int i = 0; i < n; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

/* Fills the query's weights and returns the log of their normalizer. */
static double softmax_weights(double *weights, Query q, Tensor qkv)
{
    const Attention *a = q.attention;
    double max = -INFINITY, sum = 0;
    for (int j = q.first_key; j < q.end_key; j++) {
        const float *key = keys_at(a, qkv, q.span, j) + q.key;
        weights[j] = a->scale * dot(&AT(qkv, q.row, q.col), key, a->heads.width);
        if (a->bias.data)
            weights[j] += AT(a->bias, bias_row(q, j), q.head);
        max = fmax(max, weights[j]);
    }
    for (int j = q.first_key; j < q.end_key; j++)
        sum += exp(weights[j] - max);
    for (int j = q.first_key; j < q.end_key; j++)
        weights[j] = exp(weights[j] - max) / sum;
    return q.end_key ? max + log(sum) : 0;
}

void reference_attention(Device *device UNUSED, Tensor y, Tensor log_sum, Tensor qkv,
                         const Attention *a)
{
    assert(!a->cache.data || a->dropout.rate == 0);
    double *weights = NEW(double, a->longest);
    for (int s = 0; s < a->spans.rows && a->cache.data; s++) {
        Span span = ((Span *)a->spans.data)[s];
        for (int i = 0; i < span.length && !(a->keys == KEYS_PROMPT && span.past); i++)
            memcpy(keys_at(a, qkv, span, span.past + i), &AT(qkv, span.row + i, y.cols),
                   (size_t)(qkv.cols - y.cols) * sizeof(float));
    }
    for (int s = 0; s < a->spans.rows; s++) {
        Span span = ((Span *)a->spans.data)[s];
        for (int index = 0; index < span.length * a->heads.queries; index++) {
            Query q = query_at(a, span, index);
            double normalizer = softmax_weights(weights, q, qkv);
            if (log_sum.data)
                AT(log_sum, q.row, q.head) = (float)normalizer;
            for (int j = q.first_key; j < q.end_key; j++)
                weights[j] *= kept(q, j);
            for (int i = 0; i < a->heads.width; i++) {
                double sum = 0;
                for (int j = q.first_key; j < q.end_key; j++)
                    sum += weights[j] * keys_at(a, qkv, span, j)[q.value + i];
                AT(y, q.row, q.col + i) = (float)sum;
            }
        }
    }
    free(weights);
}

static void query_backward(Query q, const double *weights, Tensor dqkv, double *dbias, Tensor dy,
                           Tensor y, Tensor qkv)
{
    const Attention *a = q.attention;
    const float *dout = &AT(dy, q.row, q.col);
    double expected = dot(dout, &AT(y, q.row, q.col), a->heads.width);
    for (int j = q.first_key; j < q.end_key; j++) {
        const float *keys = keys_at(a, qkv, q.span, j);
        float *dkeys = keys_at(a, dqkv, q.span, j);
        double factor = kept(q, j);
        double dweight = factor * dot(dout, keys + q.value, a->heads.width) - expected;
        double dscore = a->scale * weights[j] * dweight;
        if (a->bias.data)
            dbias[bias_row(q, j) * a->bias.cols + q.head] += weights[j] * dweight;
        for (int i = 0; i < a->heads.width; i++) {
            AT(dqkv, q.row, q.col + i) += (float)(dscore * keys[q.key + i]);
            dkeys[q.key + i] += (float)(dscore * AT(qkv, q.row, q.col + i));
            dkeys[q.value + i] += (float)(factor * weights[j] * dout[i]);
        }
    }
}

void reference_attention_backward(Device *device, Tensor dqkv, Tensor dy, Tensor y,
                                  Tensor log_sum UNUSED, Tensor qkv, const Attention *a)
{
    double *weights = NEW(double, a->longest), *dbias = NEW(double, a->bias.size);
    host_zero(device, dqkv);
    for (int s = 0; s < a->spans.rows; s++) {
        Span span = ((Span *)a->spans.data)[s];
        for (int index = 0; index < span.length * a->heads.queries; index++) {
            Query q = query_at(a, span, index);
            softmax_weights(weights, q, qkv);
            query_backward(q, weights, dqkv, dbias, dy, y, qkv);
        }
    }
    for (int i = 0; i < (int)a->bias.size; i++)
        put_gradient(a->dbias, i / a->bias.cols, i % a->bias.cols, dbias[i]);
    free(dbias);
    free(weights);
}
