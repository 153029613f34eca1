#include <dirent.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/memory.h"
#include "engines/store/checkpoint.h"
#include "engines/store/locate.h"
#include "tests/captured_log.h"

static const char *const FILES[] = {"state.json", "policy/config.json", "policy/model.safetensors",
                                    "policy/optimizer/exp_avg.safetensors"};

static Error err;
static int64_t step;

static Path at(const char *name)
{
    return path_join(scratch.text, name);
}

static Text content_of(Path path)
{
    Text text;
    assert_ok(file_read(path.text, 1 << 20, &text, &err));
    return text;
}

static void begin(int64_t n, const char *content)
{
    Path partial;
    assert_ok(checkpoint_begin(scratch.text, n, &partial, &err));
    assert_ok(folder_create(path_join(partial.text, "policy/optimizer").text, &err));
    for (size_t i = 0; i < LENGTH(FILES); i++)
        assert_ok(
            file_write(path_join(partial.text, FILES[i]).text, content, strlen(content), &err));
}

static void save(int64_t n)
{
    begin(n, "saved");
    assert_ok(checkpoint_commit(scratch.text, n, &err));
}

static void assert_entries(const char *wanted)
{
    struct dirent **entries;
    Text found = text_from("", 0);
    int n = scandir(scratch.text, &entries, NULL, alphasort);
    for (int i = 0; i < n; free(entries[i++]))
        if (entries[i]->d_name[0] != '.' && !string_is(entries[i]->d_name, "log"))
            text_appendf(&found, "%s%s", found.length ? " " : "", entries[i]->d_name);
    free(entries);
    assert_string_equal(found.data, wanted);
    text_free(&found);
}

static void assert_newest(int64_t wanted)
{
    assert_ok(checkpoint_find_newest(scratch.text, &step, &err));
    assert_int_equal(step, wanted);
}

static void assert_damaged(const char *file, const char *fragment)
{
    assert_int_equal(checkpoint_verify(at("checkpoint-1").text, &step, &err), FAILED);
    if (!strstr(err.message, file) || !strstr(err.message, fragment))
        fail_msg("\"%s\" lacks %s or \"%s\"", err.message, file, fragment);
}

static void only_exact_names_are_listed_newest_first(void **state UNUSED)
{
    const char *folders[] = {"checkpoint-9",         "checkpoint-0",
                             "checkpoint-10",        "checkpoint-",
                             "checkpoint-011",       "checkpoint--1",
                             "checkpoint-+3",        "checkpoint-4.partial",
                             "checkpoint-5.damaged", "checkpoint-99999999999999999999"};
    for (size_t i = 0; i < LENGTH(folders); i++)
        assert_ok(folder_create(at(folders[i]).text, &err));
    put_text("checkpoint-12", "a file");
    CheckpointList list = checkpoint_list(scratch.text);
    assert_int_equal(list.n, 3);
    assert_memory_equal(list.steps, ((int64_t[]){10, 9, 0}), 3 * sizeof *list.steps);
    free(list.steps);
    assert_int_equal(checkpoint_list(at("absent").text).n, 0);
}

static void a_checkpoint_appears_only_when_committed(void **state UNUSED)
{
    begin(0, "first");
    assert_newest(-1);
    assert_ok(checkpoint_commit(scratch.text, 0, &err));
    assert_newest(0);
    begin(1, "second");
    checkpoint_abandon(scratch.text, 1);
    assert_int_equal(checkpoint_commit(scratch.text, 1, &err), FAILED);
    assert_entries("checkpoint-0");

    assert_true(is_checkpoint(at("checkpoint-0").text));
    put_text("manifest.json", "{\"format\": \"another program's\"}");
    assert_false(is_checkpoint(scratch.text));
}

static void the_same_step_is_replaced_whole(void **state UNUSED)
{
    save(1);
    put_text("checkpoint-1/old", "");
    begin(1, "again");
    assert_newest(1);
    assert_ok(checkpoint_commit(scratch.text, 1, &err));
    assert_newest(1);
    assert_entries("checkpoint-1");
    assert_false(is_file(at("checkpoint-1/old").text));
    Text content = content_of(at("checkpoint-1/state.json"));
    assert_string_equal(content.data, "again");
    text_free(&content);
}

static void what_a_kill_leaves_is_cleared_up(void **state UNUSED)
{
    save(1);
    save(2);
    save(3);
    begin(4, "cut off");
    /* In mid-prune, and between the two renames of a replacement. */
    assert_int_equal(rename(at("checkpoint-1").text, at("checkpoint-1.removed").text), 0);
    assert_int_equal(rename(at("checkpoint-3").text, at("checkpoint-3.replaced").text), 0);
    assert_ok(folder_create(at("checkpoint-2.replaced").text, &err));
    assert_ok(folder_create(at("checkpoint-9.partial").text, &err));
    assert_ok(folder_create(at("checkpoint-notes.partial").text, &err));
    capture_log();
    assert_newest(3);
    assert_logged(NULL);
    Path partial;
    assert_ok(checkpoint_begin(scratch.text, 4, &partial, &err));
    assert_int_equal(rmdir(partial.text), 0);
    assert_entries("checkpoint-2 checkpoint-3 checkpoint-notes.partial");
}

static void pruning_keeps_the_newest(void **state UNUSED)
{
    for (int n = 8; n <= 11; n++)
        save(n);
    checkpoint_prune(scratch.text, 0);
    checkpoint_prune(scratch.text, 4);
    assert_entries("checkpoint-10 checkpoint-11 checkpoint-8 checkpoint-9");
    checkpoint_prune(scratch.text, 2);
    assert_entries("checkpoint-10 checkpoint-11");
}

static void overwrite_byte(FILE *file, size_t position, int byte)
{
    assert_true(fseek(file, (long)position, SEEK_SET) == 0 && fputc(byte, file) != EOF &&
                fflush(file) == 0);
}

static void every_changed_byte_of_the_manifest_is_damage(void **state UNUSED)
{
    save(1);
    Path path = at("checkpoint-1/manifest.json");
    Text text = content_of(path);
    FILE *file = fopen(path.text, "r+e");
    for (size_t i = 0; i < text.length; i++) {
        /* 2 makes the version 3, and 0x2A turns spaces and line ends into each other. */
        for (const char *mask = "\x01\x02\x20\x2A\x80"; *mask; mask++) {
            overwrite_byte(file, i, text.data[i] ^ *mask);
            assert_damaged("manifest.json", "digest");
        }
        overwrite_byte(file, i, text.data[i]);
    }
    fclose(file);
    assert_newest(1);
    for (size_t length = text.length; length-- > 0;) {
        assert_int_equal(truncate(path.text, (off_t)length), 0);
        assert_damaged("manifest.json", "digest");
    }
    remove(path.text);
    assert_damaged("manifest.json", "is missing");
    assert_true(is_checkpoint(at("checkpoint-1").text));
    text_free(&text);
}

static void damage_names_the_file(void **state UNUSED)
{
    const char *cases[][2] = {{"saveD", "digest"}, {"save", "4 bytes"}, {"saved!", "6 bytes"}};
    save(1);
    for (size_t i = 0; i < LENGTH(FILES); i++) {
        Path name = path_join("checkpoint-1", FILES[i]);
        for (size_t c = 0; c < LENGTH(cases); c++) {
            put_text(name.text, cases[c][0]);
            assert_damaged(FILES[i], cases[c][1]);
        }
        remove(at(name.text).text);
        assert_damaged(FILES[i], "is missing");
        put_text(name.text, "saved");
    }
    put_text("checkpoint-1/policy/README.md", "Added later.");
    assert_newest(1);
}

static void damaged_ones_are_set_aside_only_for_a_good_one(void **state UNUSED)
{
    for (int n = 1; n <= 3; n++)
        save(n);
    assert_int_equal(rename(at("checkpoint-3").text, at("checkpoint-4").text), 0);
    put_text("checkpoint-2/state.json", "");
    put_text("checkpoint-1/state.json", "");
    assert_refused(checkpoint_find_newest(scratch.text, &step, &err), "saved after step 3");
    assert_entries("checkpoint-1 checkpoint-2 checkpoint-4");

    put_text("checkpoint-1/state.json", "saved");
    assert_ok(folder_create(at("checkpoint-2.damaged/earlier").text, &err));
    capture_log();
    assert_newest(1);
    assert_logged("checkpoint-2/state.json has 0 bytes");
    assert_entries("checkpoint-1 checkpoint-2.damaged checkpoint-4.damaged");
}

static void a_newer_format_is_not_damage(void **state UNUSED)
{
    save(1);
    save(2);
    Text text = {0};
    text_appendf(&text, "{\"format\": \"troupe-checkpoint\", \"version\": 2, \"digest\": \"");
    XXH128_hash_t hash = XXH3_128bits(text.data, text.length);
    text_appendf(&text, "%016" PRIx64 "%016" PRIx64 "\"\n}\n", hash.high64, hash.low64);
    put_text("checkpoint-2/manifest.json", text.data);
    text_free(&text);
    assert_refused(checkpoint_find_newest(scratch.text, &step, &err), "use a newer Troupe");
    assert_entries("checkpoint-1 checkpoint-2");
}

static void a_file_that_may_not_be_read_is_not_damage(void **state UNUSED)
{
    enum { NOBODY = 65534 };
    save(1);
    uid_t user = geteuid();
    assert_int_equal(chmod(at("checkpoint-1/state.json").text, 0), 0);
    if (user == 0 && seteuid(NOBODY) != 0) /* Root reads anything. */
        skip();
    Status status = checkpoint_verify(at("checkpoint-1").text, &step, &err);
    assert_int_equal(seteuid(user), 0);
    assert_refused(status, "Permission denied");
}

static void locating_verifies_what_will_be_read_and_renames_nothing(void **state UNUSED)
{
    Path found;
    assert_refused(checkpoint_locate(scratch.text, &found, &step, &err), "neither a checkpoint");
    save(1);
    save(2);
    put_text("checkpoint-2/policy/optimizer/exp_avg.safetensors", "");
    assert_ok(checkpoint_locate(scratch.text, &found, &step, &err));
    assert_string_equal(found.text, at("checkpoint-1").text);
    assert_entries("checkpoint-1 checkpoint-2");

    Path second = at("checkpoint-2");
    assert_refused(checkpoint_locate(second.text, &found, &step, &err), "exp_avg");
    assert_ok(model_locate(second.text, NULL, NEED_WEIGHTS, &found, &err));
    assert_string_equal(found.text, at("checkpoint-2/policy").text);
    put_text("checkpoint-2/policy/model.safetensors", "saveD");
    assert_refused(model_locate(second.text, NULL, NEED_WEIGHTS, &found, &err), "is damaged");
    put_text("config.yaml", "");
    assert_refused(model_locate(scratch.text, NULL, NEED_WEIGHTS, &found, &err), second.text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(only_exact_names_are_listed_newest_first),
        SCRATCH_TEST(a_checkpoint_appears_only_when_committed),
        SCRATCH_TEST(the_same_step_is_replaced_whole),
        SCRATCH_TEST(what_a_kill_leaves_is_cleared_up),
        SCRATCH_TEST(pruning_keeps_the_newest),
        SCRATCH_TEST(every_changed_byte_of_the_manifest_is_damage),
        SCRATCH_TEST(damage_names_the_file),
        SCRATCH_TEST(damaged_ones_are_set_aside_only_for_a_good_one),
        SCRATCH_TEST(a_newer_format_is_not_damage),
        SCRATCH_TEST(a_file_that_may_not_be_read_is_not_damage),
        SCRATCH_TEST(locating_verifies_what_will_be_read_and_renames_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
