/* Which server and key the settings name. Nothing here opens a connection. */
#include "actors/telemetry/wandb/hosts.h"
#include "actors/telemetry/wandb/settings.h"
#include "base/memory.h"
#include "tests/engines/store/scratch.h"

static Error err;

static void assert_server(const char *base_url, const char *key)
{
    static const char *const PLACES[] = {"HOME", "WANDB_DIR", "WANDB_CONFIG_DIR"};
    for (size_t i = 0; i < LENGTH(PLACES); i++)
        setenv(PLACES[i], scratch.text, 1);
    WandbSettings s;
    assert_ok(wandb_settings_read(&s, &(WandbConfig){.project = "p"}, &err));
    assert_int_equal(s.mode, WANDB_ONLINE);
    assert_string_equal(s.base_url, base_url);
    assert_string_equal(s.key, key);
    wandb_settings_free(&s);
}

static void a_login_by_any_client_is_found(void **state UNUSED)
{
    put_text(".netrc", "machine api.wandb.ai password old");
    assert_server("https://api.wandb.ai", "old");
    put_text("settings", "[default]\nbase_url = https://forge.coreweave.com/api/wandb/\n");
    assert_server("https://api.forge.coreweave.com", "old");
    put_text("settings", "[other]\nbase_url = https://wrong.invalid\n");
    put_text(".netrc", "machine api.wandb.ai password old\n"
                       "machine api.forge.coreweave.com password new\n"
                       "machine own.invalid:8080 password own");
    assert_server("https://api.forge.coreweave.com", "new");
    put_text("settings",
             "\xEF\xBB\xBF[default]\r\n# base_url = x\r\nBase_URL: http://own.invalid:8080 \r\n");
    assert_server("http://own.invalid:8080", "own");
}

static void the_site_is_no_api(void **state UNUSED)
{
    static const char *const WRONG[] = {"https://wandb.ai/", "https://forge.coreweave.com/wandb",
                                        "http://api.wandb.ai"};
    for (size_t i = 0; i < LENGTH(WRONG); i++) {
        char *url = string_copy(WRONG[i]);
        assert_refused(wandb_check_url(&url, "WANDB_BASE_URL", &err), "API is at");
        free(url);
    }
}

static void pages_are_where_the_client_has_them(void **state UNUSED)
{
    static const char *const PAGES[][2] = {
        {"https://api.wandb.ai", "https://forge.coreweave.com/wandb"},
        {"https://api.wandb.own.invalid", "https://wandb.own.invalid"},
        {"https://api.own.invalid", "https://app.own.invalid"},
        {"http://own.invalid:8080", "http://own.invalid:8080"}};
    for (size_t i = 0; i < LENGTH(PAGES); i++) {
        char *app = wandb_app_url(PAGES[i][0]);
        assert_string_equal(app, PAGES[i][1]);
        free(app);
    }
}

int main(void)
{
    clearenv();
    setenv("WANDB_DISABLE_GIT", "true", 1);
    const struct CMUnitTest tests[] = {SCRATCH_TEST(a_login_by_any_client_is_found),
                                       cmocka_unit_test(the_site_is_no_api),
                                       cmocka_unit_test(pages_are_where_the_client_has_them)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
