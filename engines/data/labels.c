#include "engines/data/labels.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "engines/data/fields.h"
#include "engines/store/listing.h"

enum { MAX_LABELS = 10000, NAMES_SHOWN = 8 };

/* A label is one item or a list of them. */
static size_t n_items(const json_t *label)
{
    return json_is_array(label) ? json_array_size(label) : 1;
}

static const json_t *item_at(const json_t *label, size_t i)
{
    return json_is_array(label) ? json_array_get(label, i) : label;
}

static Text item_name(const json_t *item)
{
    if (!json_is_string(item))
        return json_serialized(item);
    Slice name = slice_trimmed(field_text((Field){.value = (json_t *)item}));
    return text_from(name.bytes, name.length);
}

/* Whether a number is written as 1.0 is, and not as 1. */
static bool is_real(const json_t *item)
{
    return json_is_real(item) || (json_is_string(item) && strpbrk(json_string_value(item), ".eE"));
}

static int index_of(const StringList *names, const char *name)
{
    for (int i = 0; i < names->n; i++)
        if (string_is(names->items[i], name))
            return i;
    return -1;
}

/* Among such names, a number would be ambiguous as an index. */
static bool has_numeric_name(const StringList *names)
{
    for (int i = 0; i < names->n; i++)
        if (!names->items[i][strspn(names->items[i], "+-.0123456789")])
            return true;
    return false;
}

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

static Status check_label(const LabelSet *set, const json_t *label, const char *where, Error *err)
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
    Slice name = slice_trimmed(field_text((Field){.value = (json_t *)item}));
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
        return check_label(set, label, where, err);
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

/* What all the labels seen have in common. */
typedef struct {
    json_t *names; /* An object with a key for each distinct item, up to one past the limit. */
    size_t shortest, longest; /* In items. */
    double lowest, highest;
    bool has_lists, has_reals;
    const char *first_word, *first_number; /* Where; NULL if there is none. */
} Survey;

static void survey_label(Survey *s, const json_t *label, const char *where)
{
    s->has_lists |= json_is_array(label);
    s->shortest = MIN(s->shortest, n_items(label));
    s->longest = MAX(s->longest, n_items(label));
    for (size_t i = 0; i < n_items(label); i++) {
        const json_t *item = item_at(label, i);
        Text name = item_name(item);
        if (json_object_size(s->names) <= MAX_LABELS)
            json_object_set_new(s->names, name.data, json_null());
        text_free(&name);
        double number;
        bool is_number = json_as_number(item, &number);
        const char **first = is_number ? &s->first_number : &s->first_word;
        *first = *first ? *first : where;
        if (!is_number)
            continue;
        s->has_reals |= is_real(item);
        s->lowest = MIN(s->lowest, number);
        s->highest = MAX(s->highest, number);
    }
}

static bool is_table_of_chances(const Survey *s)
{
    return s->has_lists && !s->first_word && s->shortest == s->longest && s->lowest >= 0 &&
           s->highest <= 1;
}

static Problem infer_problem(const Survey *s, const Task *stored)
{
    if (s->first_word)
        return s->has_lists ? PROBLEM_MULTI_LABEL : PROBLEM_SINGLE_LABEL;
    bool fits_stored = s->shortest == s->longest && s->longest == (size_t)stored->labels.n;
    if (fits_stored && stored->problem != PROBLEM_SINGLE_LABEL && stored->problem != PROBLEM_AUTO)
        return stored->problem;
    if (s->has_lists)
        return s->has_reals && !is_table_of_chances(s) ? PROBLEM_REGRESSION : PROBLEM_MULTI_LABEL;
    return s->has_reals || fits_stored ? PROBLEM_REGRESSION : PROBLEM_SINGLE_LABEL;
}

static void copy_names(StringList *to, const StringList *from)
{
    for (int i = 0; i < from->n; i++)
        names_add(to, from->items[i]);
}

static void name_by_words(LabelSet *set, const Survey *s, const Task *stored)
{
    const char *name;
    json_t *unused;
    bool are_stored = true;
    json_object_foreach(s->names, name, unused)
    {
        names_add(&set->names, name);
        are_stored = are_stored && index_of(&stored->labels, name) >= 0;
    }
    names_sort(&set->names);
    if (!are_stored)
        return;
    string_list_free(&set->names);
    copy_names(&set->names, &stored->labels);
}

static void name_by_numbers(LabelSet *set, int count, const Task *stored)
{
    if (count == stored->labels.n && !has_numeric_name(&stored->labels))
        copy_names(&set->names, &stored->labels);
    for (int i = set->names.n; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "LABEL_%d", i);
        names_add(&set->names, name);
    }
}

static Status choose_names(LabelSet *set, const Survey *s, const Task *stored, Error *err)
{
    bool has_each = set->problem == PROBLEM_REGRESSION ||
                    (set->problem == PROBLEM_MULTI_LABEL && is_table_of_chances(s));
    double count = s->first_word ? (double)json_object_size(s->names)
                   : has_each    ? (double)s->longest
                                 : MAX(s->highest + 1, 2);
    if (s->first_word && s->first_number)
        return bad_input(err,
                         "%s: the label is a name, but that of %s is a number; correct one, or "
                         "list them all in classify.labels",
                         s->first_word, s->first_number);
    if (count > MAX_LABELS)
        return bad_input(err,
                         "the labels ask for more than the limit of %d outputs; check "
                         "data.fields.label, or set classify.labels or classify.problem",
                         MAX_LABELS);
    if (!s->longest)
        return bad_input(err, "every row's list of labels is empty");
    if (s->first_word)
        name_by_words(set, s, stored);
    else
        name_by_numbers(set, (int)count, stored);
    int distinct = (int)json_object_size(s->names);
    if (set->problem != PROBLEM_SINGLE_LABEL ||
        (set->names.n > 1 && set->names.n == stored->labels.n))
        return OK;
    if (distinct == 1)
        return bad_input(err,
                         "every row has the label %s; check data.fields.label, or list all labels "
                         "in classify.labels",
                         json_object_iter_key(json_object_iter(s->names)));
    if (distinct < set->names.n)
        log_warning("the labels count from 0 to %d, and the rows have only %d of them; "
                    "classify.labels can list those",
                    set->names.n - 1, distinct);
    return OK;
}

static json_t *parse_label(const char *text)
{
    return json_loads(text, JSON_DECODE_ANY, NULL);
}

Status label_set_settle(LabelSet *set, const Task *stored, Error *err)
{
    if (!set->seen)
        return OK;
    Survey survey = {json_object(), .shortest = SIZE_MAX};
    const char *text;
    json_t *where;
    json_object_foreach(set->seen, text, where)
    {
        json_t *label = parse_label(text);
        survey_label(&survey, label, json_string_value(where));
        json_decref(label);
    }
    if (set->problem == PROBLEM_AUTO)
        set->problem = infer_problem(&survey, stored);
    Status status = choose_names(set, &survey, stored, err);
    json_decref(survey.names);
    json_object_foreach(set->seen, text, where)
    {
        json_t *label = parse_label(text);
        if (status == OK)
            status = check_label(set, label, json_string_value(where), err);
        json_decref(label);
    }
    json_decref(set->seen);
    set->seen = NULL;
    return status;
}

void label_set_free(LabelSet *set)
{
    string_list_free(&set->names);
    json_decref(set->seen);
    *set = (LabelSet){0};
}
