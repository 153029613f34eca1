/* A row's fields, by name or by a dotted path. Errors give file, line and field. */
#pragma once

#include "engines/data/row_reader.h"
#include "engines/text/unicode.h"

/* NULL means the usual names. */
typedef struct {
    char *prompt, *label, *chosen, *rejected, *completion, *messages, *text, *score, *margin, *pair;
} FieldNames;

typedef struct {
    const char *name;
    json_t *value; /* NULL if the row has none. */
} Field;

#define refuse_row(reader, err, ...) \
    (error_set(err, __VA_ARGS__), row_reader_locate(reader, BAD_INPUT, err), BAD_INPUT)

/* The row's field of that name, else a member such as "info.answers.0". */
Field field_at(const RowReader *reader, const char *path);
/* Present, and not null. */
bool field_is_set(Field field);
bool field_is_blank(Field field); /* Not set, or an empty string, as an empty cell gives. */
Slice field_text(Field field);    /* Empty unless it is a string. */
/* The field `named`, if that is not NULL. Else the first that is set among `usual`, a list that
 * ends in NULL, or failing that the first that is null. */
Field field_find(const RowReader *reader, const char *named, const char *const usual[]);

/* The error for an absent field, which data.fields.KEY could name. */
Status field_missing(const RowReader *reader, const char *name, const char *key, Error *err);
Status field_mistyped(const RowReader *reader, Field field, const char *expected, Error *err);
/* Appends a string, or a number or boolean as JSON writes it. */
Status field_append(const RowReader *reader, Field field, Text *out, Error *err);

bool prompt_template_names_a_field(const char *template);
Status prompt_template_fill(const char *template, const RowReader *reader, Text *out, Error *err);
/* The length of the name if `text` starts with {name}, else 0. Other braces are text, as in
 * \boxed{} or {"answer": 4}. */
size_t template_name_length(const char *text);
bool is_doubled_brace(const char *text);
