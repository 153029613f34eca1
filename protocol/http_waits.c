/* How long to wait before a request is sent again. */
#include <ctype.h>
#include <curl/curl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/log.h"
#include "protocol/http.h"

static const double FIRST_WAIT = 0.25, LONGEST_WAIT = 8, LONGEST_RETRY_AFTER = 300;

/* The Hub sends no Retry-After but `RateLimit: "api";r=0;t=55`: none are left for 55 s, rounded
 * down. */
static double rate_limit_reset(const Http *http)
{
    const char *limit = http_status(http) == 429 ? http_header(http, "ratelimit") : NULL;
    const char *spent = limit ? strstr(limit, "r=0") : NULL;
    const char *reset = spent ? strstr(spent, "t=") : NULL;
    return reset && isdigit((unsigned char)reset[2]) ? strtod(reset + 2, NULL) + 1 : -1;
}

double http_retry_after(const Http *http)
{
    if (rate_limit_reset(http) >= 0)
        return fmin(rate_limit_reset(http), LONGEST_RETRY_AFTER);
    const char *finer = http_header(http, "retry-after-ms"); /* OpenAI's. */
    if (finer && isdigit((unsigned char)*finer))
        return fmin(strtod(finer, NULL) / 1000, LONGEST_RETRY_AFTER);
    const char *asked = http_header(http, "retry-after");
    if (asked && isdigit((unsigned char)*asked))
        return fmin(strtod(asked, NULL), LONGEST_RETRY_AFTER);
    time_t date = asked ? curl_getdate(asked, NULL) : -1;
    return date < 0 ? -1 : fmin(fmax((double)date - unix_seconds(), 0), LONGEST_RETRY_AFTER);
}

bool http_wait_to_retry(const Http *http, int failures)
{
    if (!http_may_pass(http))
        return false;
    double wait = http_retry_after(http);
    if (wait < 0)
        wait = fmin(ldexp(FIRST_WAIT, failures - 1), LONGEST_WAIT);
    if (wait >= LONGEST_WAIT)
        log_info("%s; trying again in %.0f s",
                 http_status(http) == 429 ? "the server's rate limit is reached"
                                          : "a request failed",
                 wait);
    nanosleep(&(struct timespec){(time_t)wait, (long)(fmod(wait, 1) * 1e9)}, NULL);
    return true;
}
