/* The parts of http:// and https:// addresses. */
#pragma once

#include <stdbool.h>

bool is_http_url(const char *url);
/* The others take such an address as `url`. */
bool url_same_origin(const char *url, const char *other); /* Scheme, host and port. */
bool url_is_loopback(const char *url);
char *url_authority(const char *url); /* Host and any port; the caller frees it. */

char *url_escape(const char *text); /* Percent-encodes; the caller frees the result. */
