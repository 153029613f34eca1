/* Where each kind of service puts its scores. A failure may leave some answers set. */
#pragma once

#include "base/json.h"
#include "engines/text/regex.h"

typedef struct {
    const json_t *body;
    int n;
    json_t **answers; /* Start as NULL. */
} Reply;

Status read_openrlhf(const Reply *reply, Error *err);
/* `label` chooses among a model's outputs, and may be NULL if there is one. */
Status read_vllm(const Reply *reply, const char *label, Error *err);
Status read_sglang(const Reply *reply, const char *label, Error *err);
Status read_tei(const Reply *reply, const char *label, Error *err);
/* Without a pattern, the judge's last line must hold one number. */
Status read_judge(const Reply *reply, const Regex *pattern, Error *err);
/* RFC 6901, and a step `*` takes each item of a list. */
Status read_at_pointer(const Reply *reply, const char *pointer, Error *err);
