#include "actors/telemetry/wandb/hosts.h"

#include <stdlib.h>
#include <string.h>

#include "actors/telemetry/wandb/netrc.h"
#include "base/text.h"
#include "protocol/url.h"

#define OLD_HOST "api.wandb.ai"
#define NEW_SITE "forge.coreweave.com"
#define NEW_HOST "api." NEW_SITE

char *wandb_default_url(void)
{
    char *key = netrc_password(NEW_HOST);
    char *url = string_format("https://%s", key ? NEW_HOST : OLD_HOST);
    free(key);
    return url;
}

Status wandb_check_url(char **url, const char *source, Error *err)
{
    while (ends_with(*url, "/"))
        (*url)[strlen(*url) - 1] = '\0';
    /* The address appears in messages, so it may not carry a secret. */
    if (!is_http_url(*url) || strpbrk(*url, "@?#"))
        return bad_input(err, "%s must be like https://HOST:PORT, with no password or query",
                         source);
    if (string_is(*url, "https://" NEW_SITE "/api/wandb")) { /* A proxy for the same. */
        free(*url);
        *url = string_copy("https://" NEW_HOST);
    }
    char *host = url_authority(*url);
    bool is_site = string_is(host, "wandb.ai") || string_is(host, "app.wandb.ai") ||
                   string_is(host, "www.wandb.ai") || string_is(host, NEW_SITE);
    bool is_exposed =
        (string_is(host, OLD_HOST) || string_is(host, NEW_HOST)) && !starts_with(*url, "https://");
    free(host);
    if (is_site || is_exposed)
        return bad_input(err, "%s is %s, but W&B's API is at https://" NEW_HOST, source, *url);
    return OK;
}

char *wandb_stored_key(const char *base_url)
{
    char *host = url_authority(base_url), *key = netrc_password(host);
    if (!key && string_is(host, NEW_HOST))
        key = netrc_password(OLD_HOST);
    free(host);
    return key;
}

char *wandb_app_url(const char *base_url)
{
    const char *named = getenv("WANDB_APP_URL"), *host = strstr(base_url, "://") + 3;
    if (named && *named)
        return string_format("%.*s", (int)(strlen(named) - ends_with(named, "/")), named);
    if (string_is(host, OLD_HOST) || string_is(host, NEW_HOST))
        return string_copy("https://" NEW_SITE "/wandb");
    if (!starts_with(host, "api."))
        return string_copy(base_url);
    return string_format("%.*s%s%s", (int)(host - base_url), base_url,
                         starts_with(host, "api.wandb.") ? "" : "app.", host + strlen("api."));
}
