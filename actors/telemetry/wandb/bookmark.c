#include "actors/telemetry/wandb/bookmark.h"

#include "base/memory.h"

static json_t *identity(const json_t *run)
{
    return json_pack("{sOsO}", "project", json_object_get(run, "project"), "id",
                     json_object_get(run, "name"));
}

Bookmark bookmark_open(const char *run_folder, const json_t *run, int64_t standing)
{
    Bookmark b = {path_join(run_folder, "wandb/bookmark.json"), run, .step = -1};
    json_t *kept = json_load_file(b.path.text, 0, NULL), *own = identity(run);
    if ((b.was_found = json_equal(json_object_get(kept, "run"), own))) {
        b.step = MIN(json_integer_value(json_object_get(kept, "step")), standing);
        b.counter = json_integer_value(json_object_get(kept, "counter"));
        bookmark_save(&b);
    }
    json_decref(own);
    json_decref(kept);
    return b;
}

void bookmark_save(const Bookmark *b)
{
    json_t *kept =
        json_pack("{sosIsI}", "run", identity(b->run), "step", b->step, "counter", b->counter);
    Error ignored; /* At worst, a restart repeats rows. */
    json_write_object(b->path.text, kept, &ignored);
    json_decref(kept);
}

bool bookmark_admit(Bookmark *b, EntryKind kind, json_t *value)
{
    if (kind != ENTRY_HISTORY && kind != ENTRY_EARLIER)
        return true;
    json_int_t step = (json_int_t)member_number(value, "step");
    if (kind == ENTRY_EARLIER && step <= b->step)
        return false;
    b->step = step;
    b->counter = MAX(b->counter, step);
    json_object_set_new(value, "_step", json_integer(b->counter++));
    return true;
}
