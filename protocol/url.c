#include "protocol/url.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

bool is_http_url(const char *url)
{
    return starts_with(url, "http://") || starts_with(url, "https://");
}

bool url_same_origin(const char *url, const char *other)
{
    const char *host = strstr(url, "://") + 3;
    size_t length = (size_t)(host - url) + strcspn(host, "/?#");
    return strncasecmp(url, other, length) == 0 && strcspn(other + length, "/?#") == 0;
}

char *url_authority(const char *url)
{
    const char *host = strstr(url, "://") + 3;
    return text_from(host, strcspn(host, "/?#")).data;
}

bool url_is_loopback(const char *url)
{
    char *host = url_authority(url), *port = strrchr(host, ':');
    if (port && !strpbrk(port, "]@"))
        *port = '\0';
    bool is_loopback = strcasecmp(host, "localhost") == 0 || string_is(host, "[::1]") ||
                       (starts_with(host, "127.") && !host[strspn(host, "0123456789.")]);
    free(host);
    return is_loopback;
}

char *url_escape(const char *text)
{
    char *escaped = curl_easy_escape(NULL, text, 0), *copy = string_copy(escaped);
    curl_free(escaped);
    return copy;
}
