#include "base/memory.h"
#include "engines/store/hub.h"
#include "tests/engines/store/scratch.h"

static Error err;
static Path found;

static void a_model_folder_is_itself(void **state)
{
    (void)state;
    assert_ok(model_locate(scratch.text, NULL, NEED_TOKENIZER, &found, &err));
    assert_refused(model_locate(scratch.text, NULL, NEED_CONFIG, &found, &err), "no config.json");
    put_text("config.json", "{}");
    put_text("config.yaml", "");
    assert_ok(model_locate(scratch.text, NULL, NEED_WEIGHTS, &found, &err));
    assert_string_equal(found.text, scratch.text);
    assert_refused(model_locate(scratch.text, "main", NEED_CONFIG, &found, &err), "`revision`");
}

static void a_run_folder_is_its_model(void **state)
{
    (void)state;
    put_text("config.yaml", "");
    assert_refused(model_locate(scratch.text, NULL, NEED_CONFIG, &found, &err), "has not saved");
    Path model = path_join(scratch.text, "model");
    assert_ok(folder_create(model.text, &err));
    put_text("model/config.json", "{}");
    assert_ok(model_locate(scratch.text, NULL, NEED_CONFIG, &found, &err));
    assert_string_equal(found.text, model.text);
}

static void other_things_are_named(void **state)
{
    (void)state;
    put_text("q4.gguf", "GGUF");
    assert_refused(model_locate(scratch.text, NULL, NEED_CONFIG, &found, &err), "GGUF format");
    Path path = path_join(scratch.text, "q4.gguf");
    assert_refused(model_locate(path.text, NULL, NEED_CONFIG, &found, &err), "GGUF format");
    put_text("adapter_model.safetensors", "");
    assert_refused(model_locate(scratch.text, NULL, NEED_CONFIG, &found, &err), "PEFT adapter");
    path = path_join(scratch.text, "adapter_model.safetensors");
    assert_refused(model_locate(path.text, NULL, NEED_CONFIG, &found, &err), "is a file");
    path = path_join(scratch.text, "typo");
    assert_refused(model_locate(path.text, NULL, NEED_CONFIG, &found, &err), "no such folder");
}

static void hub_names_are_told_from_paths(void **state)
{
    (void)state;
    const char *names[] = {"gpt2", "a/b", "Org_1/model-2.5B"};
    const char *paths[] = {"",     "/a",   "a/",   "./a",   "../a", "a/b/c",
                           "a--b", "a..b", "a/-b", "a/b c", "~/a",  "https://huggingface.co/a/b"};
    for (size_t i = 0; i < LENGTH(names); i++)
        assert_true(is_hub_name(names[i]));
    for (size_t i = 0; i < LENGTH(paths); i++)
        assert_false(is_hub_name(paths[i]));
}

static void revisions_stay_inside_the_cache(void **state)
{
    (void)state;
    const char *revisions[] = {"", "..", "../x", "a/../../x", "/x", "a/"};
    for (size_t i = 0; i < LENGTH(revisions); i++)
        assert_refused(model_locate("a/b", revisions[i], NEED_CONFIG, &found, &err),
                       "is not a branch");
}

static void cached_revisions_resolve_offline(void **state)
{
    (void)state;
#define COMMIT "0123456789abcdef0123456789abcdef01234567"
#define SNAPSHOT "models--a--b/snapshots/" COMMIT
    setenv("HF_HUB_CACHE", scratch.text, 1);
    Path snapshot = path_join(scratch.text, SNAPSHOT);
    assert_ok(folder_create(snapshot.text, &err));
    assert_ok(folder_create(path_join(scratch.text, "models--a--b/refs/refs/pr").text, &err));
    put_text(SNAPSHOT "/vocab.txt", "");
    put_text("models--a--b/refs/refs/pr/1", COMMIT);

    assert_ok(model_locate("a/b", COMMIT, NEED_TOKENIZER, &found, &err));
    assert_string_equal(found.text, snapshot.text);
    assert_ok(model_locate("a/b", "refs/pr/1", NEED_TOKENIZER, &found, &err));
    assert_string_equal(found.text, snapshot.text);
    assert_refused(model_locate("a/b", NULL, NEED_TOKENIZER, &found, &err), "revision \"main\"");
    assert_refused(model_locate("a/b", COMMIT, NEED_CONFIG, &found, &err), "its config.json");
}

int main(void)
{
    setenv("HF_HUB_OFFLINE", "1", 1);
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_model_folder_is_itself),
        SCRATCH_TEST(a_run_folder_is_its_model),
        SCRATCH_TEST(other_things_are_named),
        cmocka_unit_test(hub_names_are_told_from_paths),
        cmocka_unit_test(revisions_stay_inside_the_cache),
        SCRATCH_TEST(cached_revisions_resolve_offline),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
