#include "actors/rewards/replies.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "actors/rewards/answer.h"
#include "base/memory.h"

static Status check_count(const json_t *list, const char *name, int n, Error *err)
{
    if (!json_is_array(list))
        return failure(err, "%s is %s", name,
                       !list                  ? "missing"
                       : json_is_number(list) ? "one number for several samples (set batch_size: 1)"
                                              : "not a list");
    if (json_array_size(list) != (size_t)n)
        return failure(err, "%s has %zu items for %d samples", name, json_array_size(list), n);
    return OK;
}

/* Services that expect one sample may leave out the list, and some put each score in its own. */
static const json_t *score_at(const json_t *scores, int i)
{
    const json_t *score = json_is_array(scores) ? json_array_get(scores, (size_t)i) : scores;
    return json_array_size(score) == 1 ? json_array_get(score, 0) : score;
}

static Status read_scores(const Reply *reply, const json_t *scores, const char *name, Error *err)
{
    if (json_is_object(scores))
        return failure(err, "%s is an object; give the score's place as `pointer`", name);
    if (!scores || json_is_array(scores) || reply->n > 1)
        TRY(check_count(scores, name, reply->n, err));
    for (int i = 0; i < reply->n; i++)
        reply->answers[i] = answer_from(score_at(scores, i));
    return OK;
}

Status read_openrlhf(const Reply *reply, Error *err)
{
    TRY(read_scores(reply, json_object_get(reply->body, "rewards"), "`rewards`", err));
    const char *name;
    json_t *values;
    json_object_foreach(json_object_get(reply->body, "extra_logs"), name, values)
    {
        bool fits = !json_is_array(values) || json_array_size(values) == (size_t)reply->n;
        for (int i = 0; i < reply->n && fits; i++)
            answer_add_sub_score(reply->answers[i], name, score_at(values, i));
    }
    return OK;
}

static Status choose_output(const json_t *outputs, const char *label, json_t **answer, Error *err)
{
    size_t n = json_array_size(outputs), index = label ? strtoull(label, NULL, 10) : 0;
    if (!n)
        return failure(err, "a result holds no list of outputs");
    if (index >= n || (!label && n > 1))
        return failure(err, "the model has %zu outputs; set `label` to one from 0 to %zu", n,
                       n - 1);
    *answer = answer_from(json_array_get(outputs, index));
    return OK;
}

/* /classify gives `probs`. /pooling gives `data`, with a row for each token if it keeps them all.
 */
static const json_t *vllm_outputs(const json_t *result)
{
    const json_t *probs = json_object_get(result, "probs"), *data = json_object_get(result, "data");
    const json_t *last = json_array_get(data, json_array_size(data) - 1);
    return probs ? probs : json_is_array(last) ? last : data;
}

Status read_vllm(const Reply *reply, const char *label, Error *err)
{
    const json_t *results = json_object_get(reply->body, "data");
    TRY(check_count(results, "`data`", reply->n, err));
    for (int i = 0; i < reply->n; i++) {
        const json_t *result = json_array_get(results, (size_t)i);
        const json_t *index = json_object_get(result, "index");
        double place = json_is_number(index) ? json_number_value(index) : -1;
        if (place < 0 || place >= reply->n || place != floor(place) || reply->answers[(int)place])
            return failure(err, "result %d has no `index` of its own", i);
        TRY(choose_output(vllm_outputs(result), label, &reply->answers[(int)place], err));
    }
    return OK;
}

Status read_sglang(const Reply *reply, const char *label, Error *err)
{
    TRY(check_count(reply->body, "the reply", reply->n, err));
    for (int i = 0; i < reply->n; i++)
        TRY(choose_output(json_object_get(json_array_get(reply->body, (size_t)i), "embedding"),
                          label, &reply->answers[i], err));
    return OK;
}

Status read_tei(const Reply *reply, const char *label, Error *err)
{
    TRY(check_count(reply->body, "the reply", reply->n, err));
    for (int i = 0; i < reply->n; i++) {
        const json_t *classes = json_array_get(reply->body, (size_t)i); /* In order of score. */
        for (size_t k = 0; k < json_array_size(classes) && !reply->answers[i]; k++) {
            const json_t *class = json_array_get(classes, k);
            if (label ? string_is(json_member_string(class, "label"), label)
                      : json_array_size(classes) == 1)
                reply->answers[i] = answer_from(json_object_get(class, "score"));
        }
        if (!reply->answers[i])
            return failure(err, "`label` must name one of the model's labels");
    }
    return OK;
}

/* The one decimal number among these words; NAN if there is none, or a choice as in "7 of 10". */
static double sole_number(const char *words, size_t length)
{
    Text text = text_from(words, length);
    const char *digits = "0123456789", *start = text.data + strcspn(text.data, digits);
    const char *end = start + strspn(start, digits);
    bool is_sole = *start;
    if (start > text.data && start[-1] == '.')
        start--;
    else if (*end == '.')
        end += 1 + strspn(end + 1, digits);
    double number = is_sole && !strpbrk(end, digits) ? strtod(start, NULL) : NAN;
    size_t before = (size_t)(start - text.data);
    if ((before >= 1 && start[-1] == '-') || (before >= 3 && starts_with(start - 3, "\u2212")))
        number = -number;
    text_free(&text);
    return number;
}

static RegexMatch last_line(const char *words, size_t length)
{
    while (length && isspace((unsigned char)words[length - 1]))
        length--;
    const char *newline = memrchr(words, '\n', length);
    return (RegexMatch){true, newline ? (size_t)(newline + 1 - words) : 0, length};
}

/* OpenAI's, vLLM's and SGLang's names for an answer that is not whole. Servers have too many names
 * for one that is. */
static bool is_cut_off(const char *finish_reason)
{
    static const char *const REASONS[] = {
        "length", "content_filter", "tool_calls", "function_call",
        "abort",  "error",          "repetition", "server_interrupted"};
    for (size_t i = 0; i < LENGTH(REASONS); i++)
        if (string_is(finish_reason, REASONS[i]))
            return true;
    return false;
}

Status read_judge(const Reply *reply, const Regex *pattern, Error *err)
{
    const json_t *choice = json_array_get(json_object_get(reply->body, "choices"), 0);
    const json_t *message = json_object_get(choice, "message");
    if (!json_is_object(message))
        return failure(err, "`choices` holds no message");
    const json_t *content = json_object_get(message, "content");
    const char *words = json_is_string(content) ? json_string_value(content) : "";
    size_t length = json_string_length(content);
    /* The last match, since a judge reasons first and may quote the reply. */
    RegexMatch place = last_line(words, length);
    if (pattern)
        TRY(regex_last_capture(pattern, words, length, &place, err));
    double score = place.found ? sole_number(words + place.start, place.end - place.start) : NAN;
    const char *finish = json_member_string(choice, "finish_reason");
    const json_t *refusal = json_object_get(message, "refusal");
    size_t shown = length > 200 ? length - 200 : 0;
    if (is_cut_off(finish)) {
        reply->answers[0] = answer_failure("the judge was cut off (finish_reason: %s)", finish);
    } else if (json_string_length(refusal)) {
        reply->answers[0] = answer_failure("the judge refused: %s", excerpt_of_json(refusal).text);
    } else if (!length) {
        reply->answers[0] = answer_failure("the judge's `content` holds no text: %s",
                                           excerpt_of_json(message).text);
    } else if (!isfinite(score)) {
        reply->answers[0] = answer_failure("%s no single number; the judge ended with: %s",
                                           pattern ? "`pattern` finds" : "the last line holds",
                                           excerpt_of(words + shown, length - shown).text);
    } else {
        json_t *value = json_real(score);
        reply->answers[0] = answer_from(value);
        json_decref(value);
    }
    return OK;
}

static const json_t *step_into(const json_t *value, const char *step, size_t length)
{
    if (json_is_array(value))
        return length && strspn(step, "0123456789") == length
                   ? json_array_get(value, strtoull(step, NULL, 10))
                   : NULL;
    Text name = text_from("", 0);
    for (size_t i = 0; i < length; i++) {
        bool escaped = step[i] == '~' && (step[i + 1] == '0' || step[i + 1] == '1');
        text_append(&name, escaped && step[++i] == '1' ? "/" : escaped ? "~" : step + i, 1);
    }
    value = json_object_get(value, name.data);
    text_free(&name);
    return value;
}

/* Stops before a step `*` into a list, and leaves *pointer there. */
static const json_t *follow(const json_t *value, const char **pointer)
{
    while (value && **pointer) {
        const char *step = *pointer + 1;
        size_t length = strcspn(step, "/");
        if (json_is_array(value) && length == 1 && *step == '*')
            break;
        value = step_into(value, step, length);
        *pointer = step + length;
    }
    return value;
}

Status read_at_pointer(const Reply *reply, const char *pointer, Error *err)
{
    const char *name = *pointer ? pointer : "the reply", *rest = pointer;
    const json_t *found = follow(reply->body, &rest);
    if (!found || !*rest)
        return read_scores(reply, found, name, err);
    TRY(check_count(found, name, reply->n, err));
    int n_found = 0;
    for (int i = 0; i < reply->n; i++) {
        const char *within = rest + strlen("/*");
        const json_t *score = follow(json_array_get(found, (size_t)i), &within);
        n_found += score && !*within;
        reply->answers[i] = answer_from(*within ? NULL : score);
    }
    return n_found ? OK : failure(err, "%s is missing", name);
}
