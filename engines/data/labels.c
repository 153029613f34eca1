#include "engines/data/labels.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "engines/data/label_items.h"
#include "engines/store/listing.h"

enum { NAMES_SHOWN = 8 };

Text label_names_describe(const StringList *names)
{
    Text known = {0};
    for (int i = 0; i < MIN(names->n, NAMES_SHOWN); i++)
        text_appendf(&known, "%s%s", i ? ", " : "", names->items[i]);
    text_appendf(&known, "%s", names->n > NAMES_SHOWN ? ", ..." : "");
    return known;
}

static Status refuse_class(const StringList *names, const char *name, Error *err)
{
    Text known = label_names_describe(names);
    error_set(err, "label %.60s is not among the %d labels (%.400s); classify.labels can list them",
              name, names->n, known.data);
    text_free(&known);
    return BAD_INPUT;
}

static Status find_class(const StringList *names, const json_t *item, bool by_index, int *out,
                         Error *err)
{
    Text name = item_name(item);
    double number;
    *out = index_of(names, name.data);
    if (*out < 0 && by_index && json_as_number(item, &number) && number == floor(number) &&
        number >= 0 && number < names->n && !has_numeric_name(names))
        *out = (int)number;
    Status status = *out < 0 ? refuse_class(names, name.data, err) : OK;
    text_free(&name);
    return status;
}

/* Whether the label has one number for each output, all within the bounds. */
static bool read_numbers(const json_t *label, double low, double high, Floats out)
{
    double number;
    if (n_items(label) != (size_t)out.n)
        return false;
    for (int i = 0; i < out.n; i++) {
        if (!json_as_number(item_at(label, (size_t)i), &number) || number < low || number > high)
            return false;
        out.at[i] = (float)number;
    }
    return true;
}

static Status read_classes(const StringList *names, const json_t *label, Floats out, Error *err)
{
    if (read_numbers(label, 0, 1, out))
        return OK;
    memset(out.at, 0, (size_t)out.n * sizeof *out.at);
    for (size_t i = 0; i < n_items(label); i++) {
        int index;
        /* With two labels, [0, 1] could mean the second or both. */
        if (find_class(names, item_at(label, i), names->n > 2, &index, err))
            return error_wrap(BAD_INPUT, err, "expected names, or a 0 or 1 for each label");
        out.at[index] = 1;
    }
    return OK;
}

Status label_set_targets(const LabelSet *set, const json_t *label, Floats *out, Error *err)
{
    out->n = set->problem == PROBLEM_SINGLE_LABEL ? 1 : set->names.n;
    out->at = NEW(float, out->n);
    if (set->problem == PROBLEM_MULTI_LABEL)
        return read_classes(&set->names, label, *out, err);
    if (set->problem == PROBLEM_REGRESSION)
        return read_numbers(label, -FLT_MAX, FLT_MAX, *out)
                   ? OK
                   : bad_input(err, "the label must be %d number%s for regression", out->n,
                               out->n > 1 ? "s" : "");
    if (n_items(label) != 1)
        return bad_input(err, "the label is a list, and a row has one class; if it may have "
                              "several, set classify.problem to multi_label");
    int index;
    TRY(find_class(&set->names, item_at(label, 0), true, &index, err));
    out->at[0] = (float)index;
    return OK;
}

Status label_set_check(const LabelSet *set, const json_t *label, const char *where, Error *err)
{
    Floats targets;
    Status status = label_set_targets(set, label, &targets, err);
    free(targets.at);
    return status ? error_wrap(status, err, "%s", where) : OK;
}

Status label_set_begin(LabelSet *set, const Task *given, Error *err)
{
    *set = (LabelSet){.problem = given->problem};
    if (given->labels.n > MAX_LABELS)
        return bad_input(err, "classify.labels has more than the limit of %d", MAX_LABELS);
    for (int i = 0; i < given->labels.n; i++) {
        if (index_of(&set->names, given->labels.items[i]) >= 0)
            return bad_input(err, "classify.labels has %s twice", given->labels.items[i]);
        names_add(&set->names, given->labels.items[i]);
    }
    if (set->names.n == 1 && set->problem == PROBLEM_SINGLE_LABEL)
        return bad_input(err, "classify.labels needs two names or more for single_label");
    return OK;
}

static bool is_item(const json_t *item)
{
    if (!json_is_string(item))
        return json_is_number(item) || json_is_boolean(item);
    Slice name = slice_trimmed(json_slice(item));
    return name.length && !memchr(name.bytes, '\0', name.length);
}

Status label_set_admit(LabelSet *set, const json_t *label, const char *where, Error *err)
{
    for (size_t i = 0; i < n_items(label); i++)
        if (!is_item(item_at(label, i)))
            return bad_input(err, "%s: the label must be a name, a number, or a list of them",
                             where);
    if (set->names.n && set->problem == PROBLEM_AUTO)
        set->problem = json_is_array(label) ? PROBLEM_MULTI_LABEL
                       : set->names.n == 1  ? PROBLEM_REGRESSION
                                            : PROBLEM_SINGLE_LABEL;
    if (set->names.n)
        return label_set_check(set, label, where, err);
    double number;
    for (size_t i = 0; i < n_items(label) && set->problem == PROBLEM_REGRESSION; i++)
        if (!json_as_number(item_at(label, i), &number))
            return bad_input(err, "%s: the label must be a number for regression", where);
    if (!set->seen)
        set->seen = json_object();
    Text key = json_serialized(label);
    if (!json_object_get(set->seen, key.data))
        json_object_set_new(set->seen, key.data, json_string_nocheck(where));
    text_free(&key);
    return OK;
}

void label_set_free(LabelSet *set)
{
    string_list_free(&set->names);
    json_decref(set->seen);
    *set = (LabelSet){0};
}
