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

Status tensorboard_open(FILE **out, const char *folder, Error *err)
{
    TRY(folder_create(folder, err));
    char host[HOST_NAME_MAX + 1] = "", name[NAME_MAX];
    gethostname(host, HOST_NAME_MAX);
    snprintf(name, sizeof name, "events.out.tfevents.%lld.%s.%d.0", (long long)unix_seconds(), host,
             (int)getpid());
    Path path = path_join(folder, name);
    if (!(*out = fopen(path.text, "we")))
        return failure(err, "cannot write %s: %s", path.text, strerror(errno));
    Board__Event event = BOARD__EVENT__INIT;
    event.file_version = "brain.Event:2";
    return write_event(*out, &event, err);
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
