/* Infers a classifier's problem and outputs from the labels of its training rows. */
#include <math.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/log.h"
#include "base/memory.h"
#include "engines/data/label_items.h"
#include "engines/store/listing.h"

/* Whether a number is written as 1.0 is, and not as 1. */
static bool is_real(const json_t *item)
{
    return json_is_real(item) || (json_is_string(item) && strpbrk(json_string_value(item), ".eE"));
}

/* What all the labels seen have in common. */
typedef struct {
    json_t *names; /* An object with a key for each distinct item, up to one past the limit. */
    size_t shortest, longest; /* In items. */
    double lowest, highest;
    bool has_lists, has_reals, has_fractions;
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
        s->has_fractions |= number != floor(number);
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
    if (s->has_reals && !s->has_fractions && !fits_stored)
        log_warning("the labels are whole numbers, but written as 1.0 is, so this is regression; "
                    "for classes, set classify.problem=single_label");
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

/* Without case, compatibility forms and a final full stop. The caller frees it. */
static char *folded(const char *name)
{
    char *plain = (char *)utf8proc_NFKC_Casefold((const uint8_t *)name);
    if (plain && ends_with(plain, "."))
        plain[strlen(plain) - 1] = '\0';
    return plain ? plain : string_copy(name);
}

static bool has_decimal_comma(const char *name)
{
    return strchr(name, ',') && !name[strspn(name, "+-.,0123456789")];
}

static Status check_words(const StringList *names, const char *where, Error *err)
{
    for (int i = 0; i < names->n; i++)
        if (has_decimal_comma(names->items[i]))
            return bad_input(err,
                             "%s: a label such as %s could be a number, a list or a name; write "
                             "4.5 or [4, 5], or list the names in classify.labels",
                             where, names->items[i]);
    json_t *met = json_object();
    for (int i = 0; i < names->n; i++) {
        char *plain = folded(names->items[i]);
        const char *twin = json_member_string(met, plain);
        if (twin)
            log_warning("the labels %s and %s are spelled almost alike, and count as two", twin,
                        names->items[i]);
        json_object_set_new(met, plain, json_string(names->items[i]));
        free(plain);
    }
    json_decref(met);
    return OK;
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
    if (s->first_word)
        TRY(check_words(&set->names, s->first_word, err));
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
            status = label_set_check(set, label, json_string_value(where), err);
        json_decref(label);
    }
    json_decref(set->seen);
    set->seen = NULL;
    return status;
}
