#include "base/spelling.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

enum { MAX_NAME = sizeof((Suggestion *)0)->nearest };

/* Insertions, deletions, replacements and swaps of neighbours, ignoring case. */
static int edit_distance(const char *a, int n_a, const char *b, int n_b)
{
    int cost[MAX_NAME][MAX_NAME];
    for (int i = 0; i <= n_a; i++)
        for (int j = 0; j <= n_b; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            int differs = tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
            int best = MIN(MIN(cost[i - 1][j], cost[i][j - 1]) + 1, cost[i - 1][j - 1] + differs);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    return cost[n_a][n_b];
}

void suggestion_offer(Suggestion *suggestion, const char *name)
{
    size_t n_typed = strlen(suggestion->typed), n_name = strlen(name);
    if (n_typed >= MAX_NAME || n_name >= MAX_NAME)
        return;
    int distance = edit_distance(suggestion->typed, (int)n_typed, name, (int)n_name);
    int limit =
        suggestion->nearest[0] ? suggestion->distance - 1 : (int)(MAX(n_typed, n_name) + 1) / 3;
    if (distance > limit)
        return;
    snprintf(suggestion->nearest, sizeof suggestion->nearest, "%s", name);
    suggestion->distance = distance;
}
