/* Log-probabilities and sampling. */
#include <math.h>

#include "base/random.h"
#include "kernels/check/cases.h"

/* How far fp32 sums may move the edge of a token's interval, or top_p, as a share of all mass. */
static const float MASS_DRIFT = 1e-5F;

/* On a grid, so that no rounding makes a tie or breaks one. Odd seeds' lie below the zeros of the
 * padding, which would take all the mass if it were read. */
static float *host_logits(Trial *t, int rows, int vocabulary, float step)
{
    size_t n = (size_t)rows * vocabulary;
    float *logits = HOST(t, float, n);
    uint64_t key = (uint64_t)pick(t, 0, 1 << 30);
    for (size_t i = 0; i < n; i++)
        logits[i] = rintf(2 * random_normal(key, i) / step) * step - (t->seed % 2 ? 10 : 0);
    describe(t, "%d rows of %d logits", rows, vocabulary);
    return logits;
}

static Tensor given_logits(Trial *t, int rows, int vocabulary, const float *host)
{
    return given(t, device_logits_shape(t->device, F32, rows, vocabulary), host);
}

Tensor random_logits(Trial *t, int rows, int vocabulary)
{
    return given_logits(t, rows, vocabulary, host_logits(t, rows, vocabulary, 0x1p-12F));
}

Tensor random_scales(Trial *t, int rows)
{
    float *scales = HOST(t, float, rows);
    for (int i = 0; i < rows; i++)
        scales[i] = (float)pick(t, 5, 20) / 10;
    return given(t, tensor_shape(F32, rows, 1), scales);
}

static Tensor stats_shape(int rows)
{
    return tensor_shape(BYTES, rows, sizeof(TokenStats));
}

Tensor check_logprobs(Trial *t, Tensor logits)
{
    int rows = logits.rows;
    Tensor scales = random_scales(t, rows), targets = random_ids(t, rows, logits.cols);
    Tensor stats = unwritten(t, stats_shape(rows));
    Tensor dstats = given(t, tensor_shape(BYTES, rows, sizeof(TokenGradient)),
                          host_noise(t, 2 * (size_t)rows, 1));
    LAUNCH(t->device, logprobs, stats, logits, scales, targets);
    expect(t, "stats", stats, ROUNDED_ONCE);
    Tensor dlogits = unwritten_like(t, logits, t->dtype);
    LAUNCH(t->device, logprobs_backward, dlogits, logits, scales, targets, stats, dstats);
    expect(t, "dlogits", dlogits, ROUNDED_ONCE);
    Tensor twin = t->dtype == F32 ? logits : unwritten(t, dlogits);
    LAUNCH(t->device, logprobs_backward, twin, logits, scales, targets, stats, dstats);
    expect_same(t, t->dtype == F32 ? "dlogits in place" : "repeated dlogits", twin, dlogits);
    return dlogits;
}

void logprobs_case(Trial *t)
{
    static const int edges[] = {1, 3, 50257, 151936};
    int vocabulary = t->seed < 6 ? pick_width(t, 1, 3000) : edges[t->seed - 6];
    check_logprobs(t, random_logits(t, vocabulary > 10000 ? 2 : pick(t, 1, 20), vocabulary));
}

/* A rank's share of the vocabulary, whose backward is given the whole vocabulary's stats. */
void logprobs_share_case(Trial *t)
{
    int rows = pick(t, 4, 20), share = t->seed == 3 ? 1 : pick_width(t, 2, 600);
    Tensor whole = random_logits(t, rows, share + pick_width(t, 1, 600));
    Tensor logits = zeros(t, device_logits_shape(t->device, F32, rows, share));
    LAUNCH(t->device, copy_columns, logits, 0, whole, 0, share);
    Tensor scales = random_scales(t, rows), targets = ids_of_a_share(t, rows, share);
    Tensor stats = unwritten(t, stats_shape(rows));
    LAUNCH(t->device, logprobs, stats, logits, scales, targets);
    expect(t, "stats", stats, ROUNDED_ONCE);
    require(t, tested_values(t, "stats", stats)[0] == 0, "another rank's token has a logprob");
    LAUNCH(t->device, logprobs, stats, whole, scales, targets);
    expect(t, "whole stats", stats, ROUNDED_ONCE);
    Tensor dstats = given(t, tensor_shape(BYTES, rows, sizeof(TokenGradient)),
                          host_noise(t, 2 * (size_t)rows, 1));
    Tensor dlogits = unwritten_like(t, logits, t->dtype);
    LAUNCH(t->device, logprobs_backward, dlogits, logits, scales, targets, stats, dstats);
    expect(t, "dlogits", dlogits, ROUNDED_ONCE);
}

typedef struct {
    Tensor logits, scales, targets;
} Scoring;

static void score(Trial *t, Tensor stats, int first, const void *scoring)
{
    const Scoring *s = scoring;
    LAUNCH(t->device, logprobs, stats, tensor_rows(s->logits, first, stats.rows),
           tensor_rows(s->scales, first, stats.rows), tensor_rows(s->targets, first, stats.rows));
}

void logprobs_rows_case(Trial *t)
{
    static const int small[][2] = {{20, 1000}, {20, 777}, {4, 50257}, {130, 33}};
    static const int large[][2] = {{2100, 1000}, {1100, 777}, {130, 151936}, {300, 50257}};
    const int *sizes = t->effort.large ? large[t->seed] : small[t->seed];
    Scoring s = {.logits = random_logits(t, sizes[0], sizes[1])};
    s.scales = random_scales(t, sizes[0]);
    s.targets = random_ids(t, sizes[0], sizes[1]);
    expect_rows_independent(t, "stats", stats_shape(sizes[0]), score, &s);
}

typedef struct {
    Tensor logits, scales, banned;
    Draw *draws;
    Tensor ids, stats;
} Drawing;

static Drawing random_drawing(Trial *t, int rows, int vocabulary, float *logits)
{
    int n_banned = t->seed % 3 ? MIN(3, vocabulary / 2) : MIN(600, vocabulary / 2);
    int32_t *banned = HOST(t, int32_t, n_banned);
    for (int i = 0; i < n_banned; i++)
        banned[i] = pick(t, 0, vocabulary - 1);
    Drawing d = {.draws = HOST(t, Draw, rows)};
    for (int i = 0; i < rows; i++) {
        Draw *draw = &d.draws[i];
        draw->uniform = i == 12 ? 0 : i == 16 ? 1 - 0x1p-24F : uniform(t);
        draw->top_p = i % 4 < 2 ? 1 : (float)pick(t, 1, 99) / 100;
        draw->top_k = i % 2 == 0 ? 0 : pick(t, 1, i % 3 ? 50 : 4);
        draw->greedy = i == 4 || i == 9 || i == 14;
        draw->ban = i % 3 != 2;
        /* The rest of the row then underflows, unless the ban comes before the maximum. */
        if (i % 6 == 3)
            logits[(size_t)i * vocabulary + banned[0]] = 300;
    }
    d.logits = given_logits(t, rows, vocabulary, logits);
    d.scales = random_scales(t, rows);
    d.banned = given(t, tensor_shape(I32, n_banned, 1), banned);
    d.ids = unwritten(t, tensor_shape(I32, rows, 1));
    d.stats = unwritten(t, stats_shape(rows));
    return d;
}

static void draw_all(Trial *t, const Drawing *d)
{
    Tensor draws = given(t, tensor_shape(BYTES, d->ids.rows, sizeof(Draw)), d->draws);
    LAUNCH(t->device, sample, d->ids, d->stats, d->logits, d->scales, draws, d->banned);
}

/* Only the reference runs this, and its tensors are host memory. */
static int reference_draw(Trial *t, const Drawing *d, int row, Draw draw, float at)
{
    int32_t id = 0;
    TokenStats stats;
    draw.uniform = at;
    LAUNCH(t->device, sample, tensor_place(tensor_shape(I32, 1, 1), &id, 0),
           tensor_place(stats_shape(1), &stats, 0), tensor_rows(d->logits, row, 1),
           tensor_rows(d->scales, row, 1),
           tensor_place(tensor_shape(BYTES, 1, sizeof draw), &draw, 0), d->banned);
    return id;
}

static bool is_banned(const Drawing *d, int id)
{
    for (int i = 0; i < d->banned.rows; i++)
        if (((int32_t *)d->banned.data)[i] == id)
            return true;
    return false;
}

/* Whether the token's interval comes within MASS_DRIFT of the draw. Ids rise with the uniform. */
static bool within_reach(Trial *t, const Drawing *d, int row, Draw draw, int id)
{
    float low = fmaxf(0, draw.uniform - MASS_DRIFT);
    float high = fminf(1 - 0x1p-24F, draw.uniform + MASS_DRIFT);
    int least = reference_draw(t, d, row, draw, low), most = reference_draw(t, d, row, draw, high);
    /* No uniform need hit the lightest tokens, but truncation leaves none so light. */
    if (!draw.top_k && draw.top_p == 1)
        return (id >= least || low == 0) && (id <= most || high == 1 - 0x1p-24F) &&
               !(draw.ban && is_banned(d, id));
    while (least < id && id < most && high - low > 0x1p-24F) {
        float middle = (low + high) / 2;
        int found = reference_draw(t, d, row, draw, middle);
        *(found < id ? &low : &high) = middle;
        *(found < id ? &least : &most) = found;
    }
    return id == least || id == most;
}

static void judge_draw(Trial *t, const Drawing *d, int row, int id, int wanted)
{
    Draw draw = d->draws[row];
    bool fair = id == wanted;
    for (int side = -1; side <= 1 && !fair && !draw.greedy; side++) {
        Draw nearby = draw;
        nearby.top_p += draw.top_p < 1 ? (float)side * MASS_DRIFT : 0;
        fair = within_reach(t, d, row, nearby, id);
    }
    require(t, fair, "ids[%d] is %d, not %d, for uniform %.9g, top_k %d, top_p %g%s%s", row, id,
            wanted, draw.uniform, draw.top_k, draw.top_p, draw.greedy ? ", greedy" : "",
            draw.ban ? ", ban" : "");
}

static bool ids_in_range(Trial *t, const Drawing *d, const float *ids)
{
    bool all = true;
    for (int i = 0; i < d->ids.rows; i++)
        all &= require(t, ids[i] >= 0 && ids[i] < (float)d->logits.cols,
                       "ids[%d] is %.0f, outside the vocabulary", i, ids[i]);
    return all;
}

void sample_case(Trial *t)
{
    int vocabulary = t->seed == 13 ? 50257 : t->seed == 12 ? 151936 : pick_width(t, 4, 1500);
    int rows = vocabulary < 10000 || t->effort.large ? 20 : 4;
    bool ties = t->seed % 4 == 2 || t->seed % 4 == 3;
    float *logits = host_logits(t, rows, vocabulary, ties ? 1 : 0x1p-12F);
    describe(t, ties ? "many ties" : "few ties");
    Drawing d = random_drawing(t, rows, vocabulary, logits);
    draw_all(t, &d);
    const float *ids = tested_values(t, "ids", d.ids);
    if (!ids_in_range(t, &d, ids))
        return;
    int32_t *wanted = d.ids.data;
    for (int i = 0; i < rows && t->subject; i++) {
        judge_draw(t, &d, i, (int)ids[i], wanted[i]);
        wanted[i] = (int)ids[i];
    }
    Tensor scored = unwritten(t, d.stats);
    LAUNCH(t->device, logprobs, scored, d.logits, d.scales, d.ids);
    expect(t, "logprobs' stats", scored, ROUNDED_ONCE);
    expect_same(t, "sample's stats", d.stats, scored);
}

/* Every third row is sound, the next has one NaN, and the next nothing else. */
void nan_logits_case(Trial *t)
{
    enum { ROWS = 24 };
    int vocabulary = pick_width(t, 4, 1500);
    float *logits = host_logits(t, ROWS, vocabulary, 0x1p-12F);
    for (size_t row = 0; row < ROWS; row += 3) {
        logits[(row + 1) * vocabulary + pick(t, 0, vocabulary - 1)] = NAN;
        for (int i = 0; i < vocabulary; i++)
            logits[(row + 2) * vocabulary + i] = NAN;
    }
    Drawing d = random_drawing(t, ROWS, vocabulary, logits);
    draw_all(t, &d);
    if (!ids_in_range(t, &d, read_values(t, d.ids)))
        return;
    Tensor scored = zeros(t, d.stats);
    LAUNCH(t->device, logprobs, scored, d.logits, d.scales, d.ids);
    for (int i = 0; i < 2; i++) {
        TokenStats stats[ROWS] = {0};
        LAUNCH(t->device, download, stats, i ? scored : d.stats);
        for (int row = 0; row < ROWS && survives(t, "stats"); row++)
            require(t, !isnan(stats[row].logprob) + !isnan(stats[row].entropy) == (row % 3 ? 0 : 2),
                    "%s gives row %d, which has %s NaN, logprob %g and entropy %g",
                    i ? "logprobs" : "sample", row, row % 3 ? "a" : "no", stats[row].logprob,
                    stats[row].entropy);
    }
}
