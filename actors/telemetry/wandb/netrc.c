#include "actors/telemetry/wandb/netrc.h"

#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/log.h"

enum { MAX_NETRC_BYTES = 1 << 20 };
static const char SPACES[] = " \t\r\n";

/* Cuts the next word out of the text, without its quotes. NULL at the end. */
static char *next_word(char **at)
{
    char *word = *at + strspn(*at, SPACES);
    if (!*word)
        return NULL;
    bool quoted = *word == '"';
    word += quoted;
    *at = word + strcspn(word, quoted ? "\"" : SPACES);
    if (**at)
        *(*at)++ = '\0';
    return word;
}

static char *next_keyword(char **at)
{
    while (*(*at += strspn(*at, SPACES)) == '#')
        *at += strcspn(*at, "\n");
    return next_word(at);
}

static const char *find_password(char *at, const char *host)
{
    const char *password = NULL; /* The last entry wins, as in W&B's own client. */
    bool is_ours = false;
    for (const char *word; (word = next_keyword(&at));) {
        if (string_is(word, "default") || string_is(word, "macdef")) {
            is_ours = false;
        } else if (string_is(word, "machine")) {
            is_ours = string_is(next_word(&at), host);
        } else if (string_is(word, "password")) {
            const char *value = next_word(&at);
            password = is_ours ? value : password;
        } else if (string_is(word, "login") || string_is(word, "user") ||
                   string_is(word, "account")) {
            next_word(&at);
        }
    }
    return password && *password ? password : NULL;
}

char *netrc_password(const char *host)
{
    const char *named = getenv("NETRC"), *home = getenv("HOME");
    Path usual = path_join(home ? home : "", ".netrc");
    const char *path = named && *named ? named : usual.text;
    Text text;
    Error err;
    if (file_read(path, MAX_NETRC_BYTES, &text, &err)) {
        if (path == named || is_file(path))
            log_warning("%s", err.message);
        return NULL;
    }
    size_t mark = starts_with(text.data, "\xEF\xBB\xBF") ? 3 : 0;
    char *password = string_copy(find_password(text.data + mark, host));
    text_free(&text);
    return password;
}
