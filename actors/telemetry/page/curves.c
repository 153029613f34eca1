#include "actors/telemetry/page/curves.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "actors/telemetry/page/chart.h"
#include "actors/telemetry/page/html.h"
#include "base/memory.h"

/* One with no name is reward against KL. */
static const struct {
    const char *name, *title;
} MAIN[] = {{"reward", "Reward"},
            {"kl", "KL to the reference, nats"},
            {NULL, "Reward against KL"},
            {"loss", "Loss"},
            {"accuracy", "Accuracy"},
            {"margin", "Margin"},
            {"length", "Length, tokens per reply"}};
static const char *const SCOPES[] = {"train/", "eval/"};
static const char *const PHASES[] = {"generate", "score", "update", "sync", "other"};
enum { OTHER = LENGTH(PHASES) - 1 };

/* A lone run's evaluation has a colour of its own. */
static Curve curve_for(const Series *series, CurveStyle style, int run, bool held_out, int n_runs)
{
    return (Curve){series, held_out ? CURVE_MARKS : style, n_runs == 1 ? held_out : run};
}

/* `name` is a metric of train/ and eval/, or else a whole key. */
static void append_metric(Text *out, const char *title, const char *name, const Record *runs, int n)
{
    Curve *curves = NEW(Curve, 2 * n);
    for (int i = 0; i < n; i++) {
        const Series *whole = record_series(&runs[i], "", name);
        curves[i] = curve_for(whole->n ? whole : record_series(&runs[i], SCOPES[0], name),
                              CURVE_NOISY, i, false, n);
        curves[n + i] =
            curve_for(record_series(&runs[i], SCOPES[1], name), CURVE_NOISY, i, true, n);
    }
    chart_append(out, title, "step", curves, 2 * n);
    free(curves);
}

static Series joined_by_step(const Series *x, const Series *y)
{
    Series out = {0};
    for (size_t i = 0, j = 0; i < x->n; i++) {
        while (j < y->n && y->at[j].x < x->at[i].x)
            j++;
        if (j < y->n && y->at[j].x == x->at[i].x)
            series_push(&out, (Point){x->at[i].y, y->at[j].y});
    }
    return out;
}

static void append_frontier(Text *out, const char *title, const Record *runs, int n)
{
    Series *series = NEW(Series, 2 * n);
    Curve *curves = NEW(Curve, 2 * n);
    for (int i = 0; i < 2 * n; i++) {
        const Record *run = &runs[i % n];
        series[i] = joined_by_step(record_series(run, SCOPES[i / n], "kl"),
                                   record_series(run, SCOPES[i / n], "reward"));
        curves[i] = curve_for(&series[i], CURVE_CLOUD, i % n, i / n, n);
    }
    chart_append(out, title, "KL", curves, 2 * n);
    for (int i = 0; i < 2 * n; i++)
        free(series[i].at);
    free(series);
    free(curves);
}

static double seconds_per_step(const Record *run, const char *name)
{
    const Series *series = record_series(run, "time/", name);
    double sum = 0;
    for (size_t i = 0; i < series->n; i++)
        sum += series->at[i].y;
    return sum > 0 ? sum / (double)MAX(record_series(run, "time/", "step")->n, 1) : 0;
}

static void append_time_bar(Text *out, const Record *run, bool named, double longest)
{
    double step = seconds_per_step(run, "step"), seconds[LENGTH(PHASES)] = {[OTHER] = step};
    for (int i = 0; i < OTHER; i++)
        seconds[OTHER] -= seconds[i] = seconds_per_step(run, PHASES[i]);
    text_appendf(out, "<p>");
    html_append(out, named ? run->folder : "");
    text_appendf(out, "%s<b>%.3g s</b> a step</p><div class=bar>", named ? ": " : "", step);
    for (int i = 0; i <= OTHER; i++)
        if (seconds[i] > 0)
            text_appendf(out, "<i class=c%d style=\"width:%.2f%%\" title=\"%s, %.3g s\"></i>",
                         i + 2, 100 * seconds[i] / longest, PHASES[i], seconds[i]);
    text_appendf(out, "</div><p>");
    for (int i = 0; i <= OTHER; i++) {
        char label[64];
        snprintf(label, sizeof label, "%s %.0f%%", PHASES[i], 100 * seconds[i] / step);
        if (seconds[i] >= 0.005 * step)
            html_append_key(out, i + 2, label);
    }
    text_appendf(out, "</p>");
}

static void append_time(Text *out, const Record *runs, int n)
{
    double longest = 0;
    for (int i = 0; i < n; i++)
        longest = fmax(longest, seconds_per_step(&runs[i], "step"));
    if (longest == 0)
        return;
    text_appendf(out, "<figure><figcaption>Where a step's time goes</figcaption>");
    for (int i = 0; i < n; i++)
        if (seconds_per_step(&runs[i], "step") > 0)
            append_time_bar(out, &runs[i], n > 1, longest);
    text_appendf(out, "</figure>\n");
}

void append_main_figures(Text *out, const Record *runs, int n)
{
    for (size_t i = 0; i < LENGTH(MAIN); i++)
        if (MAIN[i].name)
            append_metric(out, MAIN[i].title, MAIN[i].name, runs, n);
        else
            append_frontier(out, MAIN[i].title, runs, n);
    append_time(out, runs, n);
}

static const char *without_scope(const char *key)
{
    for (size_t i = 0; i < LENGTH(SCOPES); i++)
        if (starts_with(key, SCOPES[i]))
            return key + strlen(SCOPES[i]);
    return key;
}

void append_other_figures(Text *out, const Record *runs, int n)
{
    json_t *drawn = json_object(), *place;
    for (size_t i = 0; i < LENGTH(MAIN); i++)
        if (MAIN[i].name)
            json_object_set_new(drawn, MAIN[i].name, json_true());
    const char *key;
    for (int i = 0; i < n; i++)
        json_object_foreach(runs[i].names, key, place)
        {
            const char *name = without_scope(key);
            if (!json_object_get(drawn, name))
                append_metric(out, name, name, runs, n);
            json_object_set_new(drawn, name, json_true());
        }
    json_decref(drawn);
}
