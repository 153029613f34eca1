#include "actors/steps/schedule.h"

#include <math.h>
#include <stdlib.h>

#include "actors/steps/blend.h"
#include "base/memory.h"
#include "base/random.h"

/* A product such as 0.07 * 100 lands just above the whole number that it means. */
static double round_up(double x)
{
    return ceil(x * (1 - 1e-12));
}

DataOrder data_order_create(const Config *config, const Dataset *data)
{
    int n_rows = data->n;
    int64_t budget = data->row_tokens || data->maker.state ? config->tokens : 0;
    double epochs = config->epochs > 0 ? config->epochs : config->steps || budget ? INFINITY : 1;
    bool is_blend = data->n_parts > 1 && data->parts[0].weight > 0;
    int n = is_blend ? data->n_parts : 1;
    DataOrder order = {.batch_size = config->batch_size,
                       .shuffle = config->data.shuffle && !data->maker.state,
                       .seed = (uint64_t)config->seed,
                       .last_step = config->steps ? config->steps : INT64_MAX,
                       .total_rows = (int64_t)fmin(round_up(epochs * n_rows), 0x1p62),
                       .streams = NEW(RowStream, n),
                       .weights = NEW(double, n),
                       .n_streams = n,
                       .token_budget = budget,
                       .row_tokens = data->row_tokens,
                       .window = data->maker.tokens,
                       .curriculum = config->pretrain.curriculum};
    for (int i = 0; i < n; i++) {
        const DataPart *part = is_blend ? &data->parts[i] : &(DataPart){.n = n_rows, .weight = 1};
        order.streams[i] =
            (RowStream){part->first, part->n,
                        -1,          NEW(int, order.shuffle ? part->n : 0),
                        -1,          NEW(int64_t, order.row_tokens ? (size_t)part->n + 1 : 0)};
        order.weights[i] = part->weight;
    }
    return order;
}

DataOrder data_order_endless(const Config *config, const Dataset *data, int batch_size)
{
    DataOrder order = data_order_create(config, data);
    order.batch_size = batch_size;
    order.last_step = order.total_rows = INT64_MAX;
    return order;
}

void data_order_destroy(DataOrder *order)
{
    for (int i = 0; i < order->n_streams; i++) {
        free(order->streams[i].order);
        free(order->streams[i].token_sums);
    }
    free(order->streams);
    free(order->weights);
}

int64_t data_order_steps(const DataOrder *order)
{
    int64_t left = MAX(order->total_rows - order->rows_before, 0);
    int64_t last = MIN(order->last_step, order->steps_before + CEIL_DIV(left, order->batch_size));
    if (!order->token_budget || last <= order->steps_before)
        return last;
    int64_t short_of = order->steps_before - 1, enough = order->steps_before;
    while (enough < last && data_order_tokens(order, enough) < order->token_budget) {
        short_of = enough;
        enough = MIN(2 * enough + 1, last);
    }
    while (enough - short_of > 1) {
        int64_t middle = short_of + (enough - short_of) / 2;
        *(data_order_tokens(order, middle) < order->token_budget ? &short_of : &enough) = middle;
    }
    return enough;
}

int64_t data_order_position(const DataOrder *order, int64_t step)
{
    int64_t unbounded = order->rows_before + (step - order->steps_before) * order->batch_size;
    return MIN(unbounded, MAX(order->total_rows, order->rows_before));
}

static int row_at(const DataOrder *order, int index, int64_t place)
{
    if (order->window)
        return (int)place;
    RowStream *stream = &order->streams[index];
    int64_t epoch = place / stream->n_rows;
    int row = (int)(place % stream->n_rows);
    if (order->shuffle && epoch != stream->epoch) {
        uint64_t key = random_key(order->seed, STREAM_DATA_ORDER, epoch);
        /* No permutation takes a counter this high from the first stream's key. */
        key = index ? random_bits(key, (uint64_t)index << 32) : key;
        random_permutation(key, stream->order, stream->n_rows);
    }
    stream->epoch = epoch;
    return stream->first + (order->shuffle ? stream->order[row] : row);
}

int data_order_rows(DataOrder *order, int64_t step, int *rows)
{
    int64_t first = data_order_position(order, step - 1);
    int n = (int)(data_order_position(order, step) - first);
    for (int i = 0; i < n; i++) {
        int64_t place;
        int stream = blend_pick(order->weights, order->n_streams, first + i, &place);
        rows[i] = row_at(order, stream, place);
    }
    return n;
}

/* Of the stream's first places. */
static int64_t stream_tokens(const DataOrder *order, int index, int64_t places)
{
    RowStream *stream = &order->streams[index];
    int64_t epoch = places / stream->n_rows, *sums = stream->token_sums;
    for (int i = 0; epoch != stream->summed_epoch && i < stream->n_rows; i++)
        sums[i + 1] = sums[i] + order->row_tokens[row_at(order, index, epoch * stream->n_rows + i)];
    stream->summed_epoch = epoch;
    return epoch * sums[stream->n_rows] + sums[places % stream->n_rows];
}

static int64_t window_tokens(const DataOrder *order, int64_t last)
{
    const Curriculum *curriculum = &order->curriculum;
    int64_t tokens = order->tokens_before, step = order->steps_before, rows = order->rows_before;
    while (step < last) {
        step = curriculum->start_length && step < curriculum->steps ? step + 1 : last;
        int64_t taken = data_order_position(order, step) - rows;
        tokens += taken * curriculum_length(curriculum, order->window, step);
        rows += taken;
    }
    return tokens;
}

int64_t data_order_tokens(const DataOrder *order, int64_t step)
{
    if (order->window)
        return window_tokens(order, step);
    int64_t tokens = 0, places = data_order_position(order, step);
    for (int i = 0; order->row_tokens && i < order->n_streams; i++)
        tokens += stream_tokens(order, i, blend_taken(order->weights, order->n_streams, i, places));
    return tokens;
}

int curriculum_length(const Curriculum *curriculum, int full_length, int64_t step)
{
    int start = curriculum->start_length;
    if (!start || step > curriculum->steps)
        return full_length;
    int length = start + (int)((full_length - start) * (step - 1) / curriculum->steps);
    return MAX(start, length - length % curriculum->multiple);
}

double lr_scale(const TrainerConfig *config, int64_t step, int64_t n_steps)
{
    double warmup = config->schedule.warmup, floor_ratio = config->schedule.min_ratio;
    warmup = round_up(warmup < 1 ? warmup * (double)n_steps : warmup);
    if ((double)step <= warmup)
        return (double)step / warmup;
    double done = ((double)step - 1 - warmup) / ((double)n_steps - warmup);
    double height = config->schedule.name == SCHEDULE_LINEAR   ? 1 - done
                    : config->schedule.name == SCHEDULE_COSINE ? (1 + cos(M_PI * done)) / 2
                                                               : 1;
    return 1 - (1 - floor_ratio) * (1 - height);
}
