#include "engines/data/row.h"

#include <float.h>
#include <math.h>

void row_free(Row *row)
{
    text_free(&row->prompt);
    text_free(&row->conversation);
    text_free(&row->label);
    text_free(&row->extra);
    tokens_free(&row->prompt_ids);
    tokens_free(&row->chosen);
    tokens_free(&row->rejected);
    tokens_free(&row->trained);
    tokens_free(&row->documents);
}

Status row_read_label(const RowReader *reader, const DataOptions *options, Row *row, Error *err)
{
    static const char *const USUAL[] = {
        "label", "reward_model.ground_truth", "ground_truth", "answer", "solution", NULL};
    Field label = field_find(reader, options->fields.label, USUAL);
    if (!label.value && (options->needs_label || options->fields.label))
        return field_missing(reader, label.name, "label", err);
    if (!field_is_set(label))
        return options->needs_label
                   ? refuse_row(reader, err, "field \"%s\" is null, and the reward needs a label",
                                label.name)
                   : OK;
    Slice text = field_text(label);
    row->label_is_json = !json_is_string(label.value);
    row->label =
        row->label_is_json ? json_serialized(label.value) : text_from(text.bytes, text.length);
    return options->check_label
               ? row_reader_locate(reader, options->check_label(&row->label, err), err)
               : OK;
}

Status row_read_margin(const RowReader *reader, const DataOptions *options, double *out, Error *err)
{
    const char *named = options->fields.margin;
    Field margin = field_at(reader, named ? named : "margin");
    *out = 0;
    if (named && !margin.value)
        return field_missing(reader, named, "margin", err);
    if (field_is_blank(margin) || (json_as_number(margin.value, out) && fabs(*out) <= FLT_MAX))
        return OK;
    return refuse_row(reader, err, "field \"%s\" must be a number such as 0.5", margin.name);
}

Text row_other_fields(const json_t *object, const char *taken)
{
    json_t *others = json_copy((json_t *)object);
    if (taken)
        json_object_del(others, taken);
    Text text = json_object_size(others) ? json_serialized(others) : (Text){0};
    json_decref(others);
    return text;
}
