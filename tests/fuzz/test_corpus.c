/* Replays the seeds, and every input that once failed, through the fuzzer's own targets. */
#include <dirent.h>
#include <stdio.h>

#include "tests/fuzz/targets.h"
#include "tests/unit.h"

static void replay(void **state)
{
    const FuzzTarget *target = *state;
    Path folder = path_join("tests/fuzz/corpus", target->name);
    DIR *listing = opendir(folder.text);
    assert_non_null(listing);
    int n = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (entry->d_name[0] == '.')
            continue;
        Error err;
        Text input;
        assert_ok(file_read(path_join(folder.text, entry->d_name).text, 1 << 20, &input, &err));
        fprintf(stderr, "%s\n", entry->d_name); /* An abort would not say which it was. */
        target->run(slice_of(&input));
        text_free(&input);
        n++;
    }
    closedir(listing);
    assert_true(n > 0);
}

int main(void)
{
    struct CMUnitTest tests[N_FUZZ_TARGETS];
    for (int i = 0; i < N_FUZZ_TARGETS; i++)
        tests[i] = (struct CMUnitTest){fuzz_targets[i].name, replay,
                                       .initial_state = (void *)&fuzz_targets[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
