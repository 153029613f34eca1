/* The files of a checkpoint, and of the models in it, other than weights and tokenizers. A
 * "manifest" gets the seal that it needs; a "manifest.json" is left as it is. */
#include "engines/store/checkpoint.h"

#include <inttypes.h>
#include <xxhash.h>

#include "actors/scheduler/folder/run_record.h"
#include "actors/scheduler/progress.h"
#include "actors/scheduler/rollout_file.h"
#include "engines/models/peft.h"
#include "engines/train/state.h"
#include "tests/fuzz/bundle.h"
#include "tests/fuzz/targets.h"

static void read_manifest(const char *folder, Slice unsealed)
{
    if (unsealed.length) {
        Text text = text_from(unsealed.bytes, unsealed.length - 1);
        text_appendf(&text, ", \"digest\": \"");
        XXH128_hash_t hash = XXH3_128bits(text.data, text.length);
        text_appendf(&text, "%016" PRIx64 "%016" PRIx64 "\"\n}\n", hash.high64, hash.low64);
        scratch_put("manifest.json", slice_of(&text));
        text_free(&text);
    }
    Error err;
    int64_t step;
    if (is_checkpoint(folder) && checkpoint_verify(folder, &step, &err) == OK)
        assert(step >= 0);
}

static void read_progress(const char *folder)
{
    Error err;
    Progress progress;
    Config config = {.output = (char *)folder, .checkpoint.best.metric = "eval/reward"};
    progress_read(&progress, &config, folder, &err);
    json_decref(progress.unevaluated);
}

static void read_record(const char *folder)
{
    Error err;
    json_t *record;
    if (run_record_read(&record, folder, &err))
        return;
    StringList lines = {0};
    json_t *catalogue = json_pack("{s{ss s{s{si}}} s{s{si}}}", "policy.model", "folder", "m",
                                  "files", "a", "bytes", 1, "data.train.0", "rows", "n", 1);
    run_record_compare_files(record, catalogue, &lines);
    json_decref(catalogue);
    string_list_free(&lines);
    json_decref(record);
}

static void read_rollout(void)
{
    Error err;
    Rollout rollout = {.indices = (int[]){1, 0}, .n_rows = 2};
    json_t *metrics = json_object();
    bool has_those_rows;
    rollout_file_read(scratch_path("rollout.jsonl").text, &rollout, metrics, &has_those_rows, &err);
    batch_free(&rollout.batch);
    batch_free(&rollout.baselines);
    json_decref(metrics);
}

static void read_model(const char *folder)
{
    Error err;
    SavedState state;
    state_describe(folder, &state, &err);
    Peft peft;
    peft_open(&peft, folder, &err);
    peft_close(&peft);
    /* An adapter would send the reader to its base model, wherever the input says that is. */
    scratch_put("adapter_config.json", (Slice){0});
    for (ModelUse use = USE_AS_STORED; use <= USE_AS_NEW_CLASSIFIER; use += 3) {
        Architecture shape;
        int index;
        if (architecture_read(&shape, folder, use, &err) == OK) {
            if (shape.labels)
                architecture_find_label(&shape, "a", &index, &err);
            json_decref(architecture_export(&shape));
        }
        architecture_release(&shape);
    }
}

void fuzz_checkpoint(Slice input)
{
    static const char *const names[] = {
        "manifest.json",       "state.json",           "run.json",
        "rollout.jsonl",       "config.json",          "generation_config.json",
        "adapter_config.json", "optimizer/state.json", NULL};
    Error err;
    if (folder_create(scratch_path("optimizer").text, &err))
        broken("%s", err.message);
    scratch_unpack(input, names);
    read_manifest(scratch_folder(), bundle_find(input, "manifest"));
    read_progress(scratch_folder());
    read_record(scratch_folder());
    read_rollout();
    read_model(scratch_folder());
}
