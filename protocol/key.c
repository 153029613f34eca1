#include "protocol/key.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zmq.h>

#include "base/files.h"
#include "base/log.h"

enum { SECRET_BYTES = 32, DIGITS = 2 * SECRET_BYTES, MAX_FILE_BYTES = 4096, Z85_BYTES = 41 };

static bool write_secret(int fd)
{
    unsigned char secret[SECRET_BYTES];
    if (getentropy(secret, sizeof secret) != 0)
        return false;
    Text line = {0};
    for (int i = 0; i < SECRET_BYTES; i++)
        text_appendf(&line, "%02x", secret[i]);
    text_append(&line, "\n", 1);
    errno = ENOSPC; /* The cause of a short write. */
    bool written = write(fd, line.data, line.length) == (ssize_t)line.length && fsync(fd) == 0;
    text_free(&line);
    return written;
}

Status key_file_create(const char *path, Error *err)
{
    if (access(path, F_OK) == 0)
        return OK;
    char *partial = string_format("%s.XXXXXX", path);
    int fd = mkostemp(partial, O_CLOEXEC);
    /* Of two runs that make the same file, the first wins. Some file systems have no links. */
    bool made = fd >= 0 && write_secret(fd) &&
                (link(partial, path) == 0 || errno == EEXIST || rename(partial, path) == 0);
    Status status =
        made ? OK : bad_input(err, "cannot write the key file %s: %s", path, strerror(errno));
    if (fd >= 0) {
        close(fd);
        unlink(partial);
    }
    free(partial);
    return status;
}

/* Passes over what copying adds: white space, byte order marks and the zero bytes of UTF-16. */
static bool parse_secret(const Text *text, unsigned char secret[SECRET_BYTES])
{
    int n = 0;
    for (size_t i = 0; i < text->length; i++) {
        unsigned char c = (unsigned char)text->data[i];
        if (!c || isspace(c) || (n == 0 && strchr("\xEF\xBB\xBF\xFF\xFE", c)))
            continue;
        if (!isxdigit(c) || n == DIGITS)
            return false;
        secret[n / 2] = (unsigned char)(secret[n / 2] << 4 | OPENSSL_hexchar2int(c));
        n++;
    }
    return n == DIGITS;
}

static bool derive(KeyPair *out, const unsigned char secret[SECRET_BYTES], const char *label)
{
    char secret_text[Z85_BYTES], public_text[Z85_BYTES];
    return HMAC(EVP_sha256(), secret, SECRET_BYTES, (const unsigned char *)label, strlen(label),
                out->secret_key, NULL) &&
           zmq_z85_encode(secret_text, out->secret_key, CURVE_KEY_BYTES) &&
           zmq_curve_public(public_text, secret_text) == 0 &&
           zmq_z85_decode(out->public_key, public_text);
}

Status key_file_read(const char *path, RunKeys *out, Error *err)
{
    Text text;
    if (file_read(path, MAX_FILE_BYTES, &text, err))
        return error_wrap(BAD_INPUT, err, "cannot read the key file");
    unsigned char secret[SECRET_BYTES] = {0};
    bool parsed = parse_secret(&text, secret);
    text_free(&text);
    if (!parsed)
        return bad_input(err,
                         "%s is no key file, which holds %d hexadecimal digits; copy the one "
                         "that `troupe status` names",
                         path, DIGITS);
    if (!derive(&out->server, secret, "troupe curve server") ||
        !derive(&out->client, secret, "troupe curve client"))
        return bad_input(err, "this ZeroMQ was built without CURVE, which joining hosts needs");
    struct stat info;
    if (stat(path, &info) == 0 && S_ISREG(info.st_mode) && info.st_mode & S_IROTH)
        log_warning("other users can read the key file %s; `chmod 600` it", path);
    return OK;
}
