/* Suggestions for misspelt names. */
#pragma once

/* Start from {.typed = word}, offer every known name, then read `nearest`. */
typedef struct {
    const char *typed;
    char nearest[64]; /* Empty if no name is close. */
    int distance;
} Suggestion;

void suggestion_offer(Suggestion *suggestion, const char *name);
