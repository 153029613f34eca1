#include "actors/telemetry/wandb/run_file.h"

#include <math.h>
#include <records.pb-c.h>
#include <stdlib.h>
#include <zlib.h>

#include "base/memory.h"

/* LevelDB's log format, with zlib's checksum: records are cut into chunks that fill blocks. */
enum { BLOCK_BYTES = 32768, CHUNK_HEADER_BYTES = 7 };
enum { CHUNK_WHOLE = 1, CHUNK_FIRST, CHUNK_MIDDLE, CHUNK_LAST };

static void write_chunk(FILE *file, uint8_t type, const uint8_t *bytes, size_t length)
{
    uint32_t crc = htole32((uint32_t)crc32(crc32(0, &type, 1), bytes, (uInt)length));
    fwrite(&crc, sizeof crc, 1, file);
    fwrite(&(uint16_t){htole16((uint16_t)length)}, sizeof(uint16_t), 1, file);
    fputc(type, file);
    fwrite(bytes, 1, length, file);
}

static void write_record(FILE *file, const Wandb__Record *record)
{
    uint8_t *bytes = NEW(uint8_t, wandb__record__get_packed_size(record));
    size_t length = wandb__record__pack(record, bytes), at = 0;
    for (bool first = true; at < length && !ferror(file);) {
        size_t room = BLOCK_BYTES - (size_t)ftello(file) % BLOCK_BYTES;
        if (room < CHUNK_HEADER_BYTES) {
            fwrite((char[CHUNK_HEADER_BYTES]){0}, 1, room, file);
            continue;
        }
        size_t n = MIN(length - at, room - CHUNK_HEADER_BYTES);
        bool last = at + n == length;
        write_chunk(file,
                    first ? (last ? CHUNK_WHOLE : CHUNK_FIRST) : (last ? CHUNK_LAST : CHUNK_MIDDLE),
                    bytes + at, n);
        at += n;
        first = false;
    }
    free(bytes);
}

static Wandb__Items items_from(json_t *object)
{
    Wandb__Items list = WANDB__ITEMS__INIT;
    list.items = NEW(Wandb__Item *, json_object_size(object));
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value)
    {
        Wandb__Item *item = list.items[list.n_items++] = NEW(Wandb__Item, 1);
        wandb__item__init(item);
        item->key = (char *)key;
        item->json = dump_compact(value);
    }
    return list;
}

static void items_free(Wandb__Items *list)
{
    for (size_t i = 0; i < list->n_items; i++) {
        free(list->items[i]->json);
        free(list->items[i]);
    }
    free(list->items);
}

static Wandb__Time time_from(double seconds)
{
    Wandb__Time time = WANDB__TIME__INIT;
    time.seconds = (int64_t)seconds;
    time.nanos = (int32_t)(fmod(seconds, 1) * 1e9);
    return time;
}

/* The generated structs only read their strings. */
static char *member(const json_t *object, const char *key)
{
    return (char *)json_member_string(object, key);
}

#define MESSAGE(type, ...)                                                 \
    {                                                                      \
        PROTOBUF_C_MESSAGE_INIT(&wandb__##type##__descriptor), __VA_ARGS__ \
    }
#define WRITE(file, ...) write_record(file, &(Wandb__Record)MESSAGE(record, __VA_ARGS__))

void run_file_begin(FILE *file, const json_t *run, json_t *config, double time, bool resume)
{
    fwrite(":W&B\xE1\xBE\x00", 1, 7, file);
    const json_t *tags = json_object_get(run, "tags");
    Wandb__Items settings = items_from(config);
    Wandb__Time start = time_from(time);
    Wandb__Git git = MESSAGE(git, .commit = member(run, "commit"));
    Wandb__Run record =
        MESSAGE(run, .id = member(run, "name"), .entity = member(run, "entity"),
                .project = member(run, "project"), .config = &settings,
                .group = member(run, "groupName"), .job_type = member(run, "jobType"),
                .display_name = member(run, "displayName"), .notes = member(run, "notes"),
                .n_tags = json_array_size(tags), .tags = NEW(char *, json_array_size(tags)),
                .host = member(run, "host"), .start = &start, .git = &git, .resume = resume);
    for (size_t i = 0; i < record.n_tags; i++)
        record.tags[i] = (char *)json_string_value(json_array_get(tags, i));
    WRITE(file, .run = &record);
    free(record.tags);
    items_free(&settings);
}

static void add_metric(FILE *file, const json_t *value)
{
    const char *best = member(value, "best");
    Wandb__Kept kept =
        MESSAGE(kept, .min = string_is(best, "min"), .max = string_is(best, "max"), .last = true);
    Wandb__Metric metric = MESSAGE(metric, .name = member(value, "name"), .x_axis = "step",
                                   .kept = best ? &kept : NULL);
    WRITE(file, .metric = &metric);
}

static void add_history(FILE *file, json_t *row)
{
    Wandb__Items list = items_from(row);
    Wandb__Step step = MESSAGE(step, .number = (int64_t)member_number(row, "_step"));
    Wandb__History history =
        MESSAGE(history, .n_items = list.n_items, .items = list.items, .step = &step);
    WRITE(file, .history = &history);
    items_free(&list);
}

static void add_summary(FILE *file, json_t *values)
{
    Wandb__Items list = items_from(values);
    WRITE(file, .summary = &list);
    items_free(&list);
}

static void add_readings(FILE *file, const json_t *value)
{
    Wandb__Items list = items_from(json_object_get(value, "readings"));
    Wandb__Time time = time_from(member_number(value, "time"));
    Wandb__Readings readings =
        MESSAGE(readings, .time = &time, .n_items = list.n_items, .items = list.items);
    WRITE(file, .readings = &readings);
    items_free(&list);
}

static void add_console(FILE *file, const json_t *value)
{
    Wandb__Time time = time_from(member_number(value, "time"));
    Wandb__Console console =
        MESSAGE(console, .is_stdout = !json_is_true(json_object_get(value, "is_error")),
                .time = &time, .line = string_format("%s\n", member(value, "line")));
    WRITE(file, .console = &console);
    free(console.line);
}

static void add_file(FILE *file, const json_t *path)
{
    Wandb__File named = MESSAGE(file, .path = (char *)json_string_value(path));
    Wandb__Files files = MESSAGE(files, .file = &named);
    WRITE(file, .files = &files);
}

static void add_exit(FILE *file, const json_t *value)
{
    Wandb__Exit end = MESSAGE(exit, .status = (int32_t)member_number(value, "status"),
                              .runtime = (int32_t)member_number(value, "runtime"));
    WRITE(file, .exit = &end);
}

void run_file_add(FILE *file, EntryKind kind, json_t *value)
{
    switch (kind) {
    case ENTRY_METRIC: add_metric(file, value); break;
    case ENTRY_EARLIER:
    case ENTRY_HISTORY: add_history(file, value); break;
    case ENTRY_SUMMARY: add_summary(file, value); break;
    case ENTRY_SYSTEM: add_readings(file, value); break;
    case ENTRY_CONSOLE: add_console(file, value); break;
    case ENTRY_FILE: add_file(file, value); break;
    case ENTRY_EXIT: add_exit(file, value); break;
    }
}
