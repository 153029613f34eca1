#include "actors/telemetry/page/chart.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "actors/telemetry/page/html.h"
#include "base/memory.h"

enum { WIDTH = 380, HEIGHT = 210, LEFT = 54, RIGHT = 366, TOP = 8, BOTTOM = 174 };
enum { MAX_POINTS = 400, MAX_MARKS = 50, TICKS = 5 };
/* How far a moving mean reaches each way, as a share of the points. */
static const double LINE_REACH = 0.05, CLOUD_REACH = 0.15;

typedef struct {
    double low, high, tick;
    double from, to; /* In the picture. */
} Axis;

static void axis_include(Axis *axis, double value)
{
    /* Metrics are floats. Holding to their range keeps every difference finite. */
    axis->low = fmin(axis->low, fmax(fmin(value, FLT_MAX), -FLT_MAX));
    axis->high = fmax(axis->high, fmax(fmin(value, FLT_MAX), -FLT_MAX));
}

/* Chooses ticks at multiples of 1, 2 or 5 times a power of ten. */
static void axis_settle(Axis *axis, double least_tick, double padding)
{
    double size = fmax(fabs(axis->low), fabs(axis->high));
    if (axis->high - axis->low <= fmax(size * 1e-5, FLT_MIN)) {
        double margin = size > FLT_MIN ? fmax(size / 10, least_tick) : 1;
        axis->low -= margin;
        axis->high += margin;
    }
    double rough = (axis->high - axis->low) / TICKS, power = pow(10, floor(log10(rough)));
    double digit = rough / power;
    axis->tick = fmax(power * (digit > 7 ? 10 : digit > 3 ? 5 : digit > 1.4 ? 2 : 1), least_tick);
    double room = padding * (axis->high - axis->low);
    axis->low -= room;
    axis->high += room;
}

static double place(const Axis *axis, double value)
{
    double share = fmin(fmax((value - axis->low) / (axis->high - axis->low), 0), 1);
    return axis->from + share * (axis->to - axis->from);
}

static void append_ticks(Text *out, const Axis *axis, bool vertical)
{
    long last = lround(floor(axis->high / axis->tick + 1e-6));
    for (long i = lround(ceil(axis->low / axis->tick - 1e-6)); i <= last; i++) {
        double value = (double)i * axis->tick, at = place(axis, value);
        if (vertical)
            text_appendf(out,
                         "<path class=grid d=\"M%d %.1fH%d\"/><text class=y x=%d y=%.1f>%g</text>",
                         LEFT, at, RIGHT, LEFT - 6, at + 3.5, value);
        else
            text_appendf(out, "<text class=x x=%.1f y=%d>%g</text>", at, BOTTOM + 15, value);
    }
}

static Point mean_of(const Series *series, size_t first, size_t end)
{
    Point mean = {0};
    for (size_t i = first; i < end; i++) {
        mean.x += series->at[i].x / (double)(end - first);
        mean.y += series->at[i].y / (double)(end - first);
    }
    return mean;
}

static Series thinned(const Series *series)
{
    Series out = {0};
    size_t n = MIN(series->n, MAX_POINTS);
    for (size_t i = 0; i < n; i++)
        series_push(&out, mean_of(series, i * series->n / n, (i + 1) * series->n / n));
    return out;
}

static int by_x(const void *a, const void *b)
{
    double x = ((const Point *)a)->x, other = ((const Point *)b)->x;
    return (x > other) - (x < other);
}

/* The window is centred, so the line does not lag. */
static Series smoothed(const Series *series, double share)
{
    Series out = {0};
    size_t reach = (size_t)(share * (double)series->n);
    for (size_t i = 0; i < series->n; i++) {
        series_push(&out, mean_of(series, i - MIN(i, reach), MIN(i + reach + 1, series->n)));
    }
    return out;
}

static void append_line(Text *out, const char *class, const Series *s, const Axis *x, const Axis *y)
{
    text_appendf(out, "<polyline class=%s points=\"", class);
    for (const Point *p = s->at; p < s->at + s->n; p++)
        text_appendf(out, "%.1f,%.1f ", place(x, p->x), place(y, p->y));
    text_appendf(out, "\"/>");
}

static void append_dots(Text *out, const char *class, const Series *s, const Axis *x, const Axis *y)
{
    for (const Point *p = s->at; p < s->at + s->n; p++)
        text_appendf(out, "<circle class=%s cx=%.1f cy=%.1f r=2.6><title>%g, %.4g</title></circle>",
                     class, place(x, p->x), place(y, p->y), p->x, p->y);
}

static void append_curve(Text *out, const Curve *curve, const Series *s, const Axis *x,
                         const Axis *y)
{
    text_appendf(out, "<g class=c%d>", curve->colour % N_COLOURS);
    if (curve->style == CURVE_MARKS) {
        append_line(out, "dashed", s, x, y);
        if (s->n <= MAX_MARKS)
            append_dots(out, "mark", s, x, y);
    } else {
        if (curve->style == CURVE_CLOUD || s->n == 1)
            append_dots(out, s->n == 1 ? "dot" : "cloud", s, x, y);
        else
            append_line(out, "faint", s, x, y);
        Series mean = smoothed(s, curve->style == CURVE_CLOUD ? CLOUD_REACH : LINE_REACH);
        append_line(out, "mean", &mean, x, y);
        free(mean.at);
    }
    text_appendf(out, "</g>");
}

void chart_append(Text *out, const char *title, const char *x_label, const Curve *curves, int n)
{
    Axis x = {INFINITY, -INFINITY, .from = LEFT, .to = RIGHT},
         y = {INFINITY, -INFINITY, .from = BOTTOM, .to = TOP};
    Series *shown = NEW(Series, n);
    for (int i = 0; i < n; i++) {
        shown[i] = thinned(curves[i].series);
        if (curves[i].style == CURVE_CLOUD && shown[i].n)
            qsort(shown[i].at, shown[i].n, sizeof(Point), by_x);
        for (size_t j = 0; j < shown[i].n; j++) {
            axis_include(&x, shown[i].at[j].x);
            axis_include(&y, shown[i].at[j].y);
        }
    }
    if (x.low <= x.high) {
        axis_settle(&x, string_is(x_label, "step") ? 1 : 0, 0);
        axis_settle(&y, 0, 0.06);
        text_appendf(out, "<figure><figcaption>");
        html_append(out, title);
        text_appendf(out, "</figcaption><svg viewBox=\"0 0 %d %d\" role=img>", WIDTH, HEIGHT);
        append_ticks(out, &x, false);
        append_ticks(out, &y, true);
        text_appendf(out, "<text class=label x=%d y=%d>%s</text>", (LEFT + RIGHT) / 2, HEIGHT - 5,
                     x_label);
        for (int i = 0; i < n; i++)
            if (shown[i].n)
                append_curve(out, &curves[i], &shown[i], &x, &y);
        text_appendf(out, "</svg></figure>\n");
    }
    for (int i = 0; i < n; i++)
        free(shown[i].at);
    free(shown);
}
