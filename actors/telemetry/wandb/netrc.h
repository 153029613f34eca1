/* The file in which `wandb login` keeps its key. libcurl reads it too, but cannot match a port. */
#pragma once

/* The password of exactly this host[:port] in $NETRC or ~/.netrc, or NULL. A `default` entry is
 * some other service's, and is never used. The caller frees the result. */
char *netrc_password(const char *host);
