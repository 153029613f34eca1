#include "actors/telemetry/tensorboard.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tensorboard.pb-c.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "engines/store/listing.h"

enum { CHECKSUM_BYTES = 4, MAX_EVENT_BYTES = 1 << 20, SESSION_START = 1 };
#define PREFIX "events.out.tfevents."
#define SUFFIX ".troupe"

/* The bytes, then their CRC-32C, masked as TFRecord files have it. */
static void write_checked(FILE *file, const void *bytes, size_t length)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < length; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
    }
    crc = htole32((~crc >> 15 | ~crc << 17) + 0xA282EAD8);
    fwrite(bytes, 1, length, file);
    fwrite(&crc, sizeof crc, 1, file);
}

static Status write_event(FILE *file, Board__Event *event, Error *err)
{
    event->time = unix_seconds();
    uint8_t *bytes = NEW(uint8_t, board__event__get_packed_size(event));
    size_t length = board__event__pack(event, bytes);
    write_checked(file, &(uint64_t){htole64(length)}, sizeof(uint64_t));
    write_checked(file, bytes, length);
    free(bytes);
    if (fflush(file) == 0 && !ferror(file))
        return OK;
    return failure(err, "cannot write TensorBoard events: %s", strerror(errno));
}

/* NULL at the end, which may be torn. */
static Board__Event *read_event(FILE *file)
{
    uint64_t length;
    if (fread(&length, sizeof length, 1, file) != 1 || (length = le64toh(length)) > MAX_EVENT_BYTES)
        return NULL;
    size_t size = length + 2 * (size_t)CHECKSUM_BYTES;
    uint8_t *bytes = NEW(uint8_t, size);
    Board__Event *event = fread(bytes, size, 1, file) == 1
                              ? board__event__unpack(NULL, length, bytes + CHECKSUM_BYTES)
                              : NULL;
    free(bytes);
    return event;
}

/* Follows a reader through the file. */
static void find_last_step(const char *path, int64_t *step)
{
    FILE *file = fopen(path, "re");
    for (Board__Event *event; file && (event = read_event(file));) {
        if (event->scalars || event->session)
            *step = event->step - (event->session != NULL);
        board__event__free_unpacked(event, NULL);
    }
    if (file)
        fclose(file);
}

static Status begin_file(FILE **out, const char *folder, int64_t first_step, Error *err)
{
    char host[HOST_NAME_MAX + 1] = "", name[NAME_MAX];
    gethostname(host, HOST_NAME_MAX);
    /* Readers go through a folder's files in the order of their names. */
    snprintf(name, sizeof name, PREFIX "%.6f.%s" SUFFIX, unix_seconds(), host);
    Path path = path_join(folder, name);
    if (!(*out = fopen(path.text, "we")))
        return failure(err, "cannot write %s: %s", path.text, strerror(errno));
    Board__Event version = BOARD__EVENT__INIT, start = BOARD__EVENT__INIT;
    Board__Session session = BOARD__SESSION__INIT;
    version.file_version = "brain.Event:2";
    session.status = SESSION_START;
    start.step = first_step;
    start.session = &session;
    TRY(write_event(*out, &version, err));
    return write_event(*out, &start, err);
}

Status tensorboard_open(FILE **out, const char *folder, int64_t *last_step, Error *err)
{
    TRY(folder_create(folder, err));
    StringList names = {0};
    int64_t charted = -1;
    Status status = folder_list(folder, &names, err);
    for (int i = 0; i < names.n; i++)
        if (starts_with(names.items[i], PREFIX) && ends_with(names.items[i], SUFFIX))
            find_last_step(path_join(folder, names.items[i]).text, &charted);
    string_list_free(&names);
    *last_step = MIN(*last_step, charted);
    return status ? status : begin_file(out, folder, *last_step + 1, err);
}

Status tensorboard_add(FILE *file, json_t *row, Error *err)
{
    Board__Scalar *items = NEW(Board__Scalar, json_object_size(row));
    Board__Scalars scalars = BOARD__SCALARS__INIT;
    scalars.items = NEW(Board__Scalar *, json_object_size(row));
    const char *key;
    json_t *value;
    json_object_foreach(row, key, value)
    {
        if (string_is(key, "step"))
            continue;
        Board__Scalar *item = scalars.items[scalars.n_items] = &items[scalars.n_items];
        board__scalar__init(item);
        item->name = (char *)key;
        item->value = json_is_number(value) ? (float)json_number_value(value) : NAN;
        scalars.n_items++;
    }
    Board__Event event = BOARD__EVENT__INIT;
    event.step = json_integer_value(json_object_get(row, "step"));
    event.scalars = &scalars;
    Status status = write_event(file, &event, err);
    free(scalars.items);
    free(items);
    return status;
}
