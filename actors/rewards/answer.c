#include "actors/rewards/answer.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { EXCERPT_BYTES = 300, MAX_SUB_SCORES = 64, MAX_SUB_SCORE_NAME = 100 };

json_t *answer_failure(const char *format, ...)
{
    Error error;
    va_list args;
    va_start(args, format);
    vsnprintf(error.message, sizeof error.message, format, args);
    va_end(args);
    return json_pack("{so}", "error", json_from_string(error.message));
}

static double as_score(const json_t *value)
{
    if (json_is_boolean(value))
        return json_is_true(value);
    double number = json_number_value(value);
    return json_is_number(value) && fabs(number) <= FLT_MAX ? (float)number : NAN;
}

json_t *answer_from(const json_t *value)
{
    double score = as_score(value);
    if (!isnan(score))
        return json_pack("{sf}", "score", score);
    if (!value)
        return answer_failure("the score is missing");
    if (json_is_null(value))
        return json_pack("{ss sb}", "error", "the score is null or NaN", "null", true);
    return answer_failure("the score is %s, not a number that a float32 holds",
                          excerpt_of_json(value).text);
}

void answer_add_sub_score(json_t *answer, const char *name, const json_t *value)
{
    double score = as_score(value);
    if (isnan(score) || answer_error(answer) || !*name || strlen(name) > MAX_SUB_SCORE_NAME)
        return;
    if (!json_object_get(answer, "scores"))
        json_object_set_new(answer, "scores", json_object());
    json_t *scores = json_object_get(answer, "scores");
    if (json_object_size(scores) < MAX_SUB_SCORES)
        json_object_set_new(scores, name, json_real(score));
}

double answer_score(const json_t *answer)
{
    return as_score(json_object_get(answer, "score"));
}

const char *answer_error(const json_t *answer)
{
    return json_member_string(answer, "error");
}

bool answer_is_skipped(const json_t *answer, const RewardSource *source)
{
    return source->on_null == NULL_SKIPS && json_is_true(json_object_get(answer, "null"));
}

json_t *answer_parse(const char *bytes, size_t length)
{
    Error ignored;
    if (json_check_limits(bytes, length, MAX_JSON_VALUES, &ignored))
        return NULL;
    Text valid = {0};
    text_append_lossy(&valid, bytes, length);
    size_t mark = starts_with(valid.data, "\xEF\xBB\xBF") ? 3 : 0;
    json_t *value = json_parse_python(valid.data + mark, valid.length - mark,
                                      JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL);
    text_free(&valid);
    return value;
}

Excerpt excerpt_of(const char *bytes, size_t length)
{
    Text start = {0};
    text_append_lossy(&start, bytes, MIN(length, EXCERPT_BYTES));
    for (size_t i = 0; i < start.length; i++)
        if ((unsigned char)start.data[i] < ' ')
            start.data[i] = ' ';
    while (start.length && start.data[start.length - 1] == ' ')
        text_truncate(&start, start.length - 1);
    Excerpt excerpt;
    snprintf(excerpt.text, sizeof excerpt.text, "%s%s", start.length ? start.data : "(empty)",
             length > EXCERPT_BYTES ? "..." : "");
    text_free(&start);
    return excerpt;
}

Excerpt excerpt_of_json(const json_t *value)
{
    char *dump = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
    Excerpt excerpt = excerpt_of(dump, dump ? strlen(dump) : 0);
    free(dump);
    return excerpt;
}
