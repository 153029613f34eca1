#include "actors/telemetry/page/page.h"

#include <stdlib.h>

#include "actors/telemetry/page/curves.h"
#include "actors/telemetry/page/html.h"
#include "base/files.h"
#include "base/memory.h"

static const char HEAD[] =
    "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
    "<meta name=viewport content=\"width=device-width\">\n"
    "<meta http-equiv=Content-Security-Policy"
    " content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<style>\n"
    ":root{color-scheme:light dark;--page:#f6f7f9;--card:#fff;--ink:#1b2230;--soft:#626c7e;"
    "--rule:#e3e6ec}\n"
    "@media(prefers-color-scheme:dark){:root{--page:#13161c;--card:#1c212a;--ink:#e4e8ef;"
    "--soft:#98a2b3;--rule:#2e3542}}\n"
    "body{max-width:1240px;margin:24px auto;padding:0 20px;background:var(--page);"
    "color:var(--ink);font:14px/1.45 system-ui,Helvetica,Arial,sans-serif}\n"
    "h1{margin:0 0 12px;font-size:22px;overflow-wrap:anywhere}\n"
    "h2,summary{margin:22px 0 8px;font-size:16px;font-weight:600}summary{cursor:pointer}\n"
    "p{margin:10px 0;color:var(--soft)}b{color:var(--ink)}\n"
    ".figures{display:grid;gap:12px;"
    "grid-template-columns:repeat(auto-fill,minmax(min(330px,100%),1fr))}\n"
    "figure,.table{margin:0;padding:10px 12px;background:var(--card);"
    "border:1px solid var(--rule);border-radius:8px;overflow-x:auto}\n"
    "figcaption{margin-bottom:4px;font-weight:600}\n"
    "svg{display:block}text{fill:var(--soft);font-size:11px;text-anchor:middle}"
    ".y{text-anchor:end}.grid{stroke:var(--rule)}\n"
    "polyline{fill:none;stroke:currentColor;stroke-linejoin:round}circle{fill:currentColor}\n"
    ".faint,.cloud{opacity:.25}.mean{stroke-width:2}.dashed{stroke-dasharray:4 3}\n"
    ".mark{fill:var(--card);stroke:currentColor;stroke-width:1.6}\n"
    ".c0{color:#2f6fde}.c1{color:#e8710a}.c2{color:#12a37f}.c3{color:#d6488c}"
    ".c4{color:#8062d6}.c5{color:#c9a200}.c6{color:#7d8899}.c7{color:#18a5c9}\n"
    "i{background:currentColor}.bar{display:flex;height:28px}.key{margin-right:14px;"
    "display:inline-block}.key i{display:inline-block;width:10px;height:10px;margin-right:5px;"
    "border-radius:2px}\n"
    "table{width:100%;border-collapse:collapse}th{color:var(--soft);font-weight:500}\n"
    "th,td{padding:5px 10px;text-align:left;vertical-align:top}"
    "tr+tr>*{border-top:1px solid var(--rule)}\n"
    "#overview{white-space:nowrap}\n"
    ".samples{table-layout:fixed}.text{max-height:18em;overflow:auto;white-space:pre-wrap;"
    "overflow-wrap:anywhere}.prompt,small{color:var(--soft)}\n"
    "</style>\n";

static void append_cell(Text *out, const json_t *value)
{
    text_appendf(out, "<td>");
    html_append_value(out, value);
    text_appendf(out, "</td>");
}

static bool any_has(const Record *runs, int n, const char *metric)
{
    for (int i = 0; i < n; i++)
        if (record_series(&runs[i], "", metric)->n)
            return true;
    return false;
}

static void append_overview(Text *out, const Record *runs, int n)
{
    static const char *const metrics[] = {"train/reward", "eval/reward", "train/kl",
                                          "train/loss",   "eval/loss",   "eval/accuracy"};
    text_appendf(out, "<div class=table><table id=overview><tr><th>Run</th><th>Algorithm</th>"
                      "<th>Model</th><th>Steps</th>");
    for (size_t m = 0; m < LENGTH(metrics); m++)
        if (any_has(runs, n, metrics[m]))
            text_appendf(out, "<th>%s</th>", metrics[m]);
    for (int i = 0; i < n; i++) {
        text_appendf(out, "</tr>\n<tr><td>");
        html_append_key(out, i, runs[i].folder);
        text_appendf(out, "</td>");
        append_cell(out, json_object_get(runs[i].config, "algorithm"));
        append_cell(out, json_object_get(json_object_get(runs[i].config, "policy"), "model"));
        text_appendf(out, "<td>%.0f</td>", runs[i].last_step);
        for (size_t m = 0; m < LENGTH(metrics); m++) {
            const Series *s = record_series(&runs[i], "", metrics[m]);
            if (s->n)
                text_appendf(out, "<td>%.3g &#8594; <b>%.3g</b></td>", s->at[0].y,
                             s->at[s->n - 1].y);
            else if (any_has(runs, n, metrics[m]))
                append_cell(out, NULL);
        }
    }
    text_appendf(out, "</tr></table></div>\n");
}

static void append_sample(Text *out, const json_t *sample)
{
    const json_t *reward = json_object_get(sample, "reward"),
                 *label = json_object_get(sample, "label");
    text_appendf(out, "<td><div class=text><span class=prompt>");
    html_append_value(out, json_object_get(sample, "prompt"));
    text_appendf(out, "</span><span class=response>");
    html_append_value(out, json_object_get(sample, "response"));
    text_appendf(out, "</span></div><small>");
    if (json_is_number(reward))
        text_appendf(out, "reward %.3g", json_number_value(reward));
    if (label && !json_is_null(label)) {
        text_appendf(out, "%slabel ", json_is_number(reward) ? ", " : "");
        html_append_value(out, label);
    }
    text_appendf(out, "</small></td>");
}

static void append_samples(Text *out, const Record *run, bool named)
{
    const json_t *groups[] = {run->early, run->late};
    size_t n_groups = json_array_size(run->late) ? 2 : 1;
    if (!json_array_size(run->early))
        return;
    text_appendf(out, "<h2>%s samples%s", run->held_out ? "Held-out" : "Training",
                 named ? " of " : "");
    html_append(out, named ? run->folder : "");
    text_appendf(out, "</h2><div class=table><table class=samples><tr>");
    for (size_t g = 0; g < n_groups; g++) {
        text_appendf(out, "<th>Step ");
        html_append_value(out, json_object_get(json_array_get(groups[g], 0), "step"));
        text_appendf(out, "</th>");
    }
    for (size_t i = 0; i < MAX(json_array_size(run->early), json_array_size(run->late)); i++) {
        text_appendf(out, "</tr>\n<tr>");
        for (size_t g = 0; g < n_groups; g++)
            append_sample(out, json_array_get(groups[g], i));
    }
    text_appendf(out, "</tr></table></div>\n");
}

/* Adds one run's settings to `table`, which maps each dotted key to every run's value. */
// NOLINTNEXTLINE(misc-no-recursion): a config's depth is limited when it is read.
static void gather_settings(json_t *table, const char *prefix, json_t *section, int run, int n)
{
    const char *name;
    json_t *value;
    json_object_foreach(section, name, value)
    {
        char *key = string_format("%s%s%s", prefix, *prefix ? "." : "", name);
        if (json_is_object(value)) {
            gather_settings(table, key, value, run, n);
        } else if (!json_is_null(value)) {
            if (!json_object_get(table, key))
                json_object_set_new(table, key, json_array());
            json_t *values = json_object_get(table, key);
            while (json_array_size(values) < (size_t)n)
                json_array_append(values, json_null());
            json_array_set(values, (size_t)run, value);
        }
        free(key);
    }
}

static bool all_equal(const json_t *values)
{
    for (size_t i = 1; i < json_array_size(values); i++)
        if (!json_equal(json_array_get(values, 0), json_array_get(values, i)))
            return false;
    return true;
}

static void append_settings(Text *out, const Record *runs, int n)
{
    json_t *table = json_object(), *values;
    text_appendf(out, "<details%s</summary><div class=table><table id=settings><tr><th>Key</th>",
                 n > 1 ? " open><summary>Settings that differ" : "><summary>Settings");
    for (int i = 0; i < n; i++) {
        gather_settings(table, "", runs[i].config, i, n);
        text_appendf(out, "<th>");
        html_append_key(out, i, runs[i].folder);
        text_appendf(out, "</th>");
    }
    const char *key;
    json_object_foreach(table, key, values)
    {
        if (n > 1 && (all_equal(values) || string_is(key, "output")))
            continue;
        text_appendf(out, "</tr>\n<tr><td>");
        html_append(out, key);
        text_appendf(out, "</td>");
        for (int i = 0; i < n; i++)
            append_cell(out, json_array_get(values, (size_t)i));
    }
    text_appendf(out, "</tr></table></div></details>\n");
    json_decref(table);
}

static Text render(const Record *runs, int n)
{
    Text out = {0}, title = {0};
    if (n == 1)
        html_append(&title, runs[0].folder);
    else
        text_appendf(&title, "%d runs compared", n);
    text_appendf(&out, "%s<title>%s</title>\n<h1>%s</h1>\n", HEAD, title.data, title.data);
    text_free(&title);
    append_overview(&out, runs, n);
    text_appendf(&out, "<p>Solid lines are a moving mean of training, over the faint values. "
                       "Dashed lines are held-out data.</p>\n<div class=figures>\n");
    append_main_figures(&out, runs, n);
    text_appendf(&out, "</div>\n");
    for (int i = 0; i < n; i++)
        append_samples(&out, &runs[i], n > 1);
    text_appendf(&out, "<details><summary>Other metrics</summary><div class=figures>\n");
    append_other_figures(&out, runs, n);
    text_appendf(&out, "</div></details>\n");
    append_settings(&out, runs, n);
    text_appendf(&out, "<p>Troupe " TROUPE_VERSION "</p>\n</html>\n");
    return out;
}

Status page_write(const char *path, char *const *folders, int n_folders, Error *err)
{
    Record *runs = NEW(Record, n_folders);
    Status status = OK;
    for (int i = 0; i < n_folders && status == OK; i++)
        status = record_read(&runs[i], folders[i], err);
    if (status == OK) {
        Text page = render(runs, n_folders);
        status = file_write(path, page.data, page.length, err);
        text_free(&page);
    }
    for (int i = 0; i < n_folders; i++)
        record_free(&runs[i]);
    free(runs);
    return status;
}
