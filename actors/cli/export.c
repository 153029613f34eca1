#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "actors/cli/commands.h"
#include "actors/scheduler/folder/run_record.h"
#include "base/log.h"
#include "engines/store/halves.h"
#include "engines/store/layout.h"
#include "engines/store/listing.h"
#include "engines/store/locate.h"
#include "engines/train/state_export.h"
#include "kernels/device.h"

static const char HELP[] =
    "Usage: troupe export CHECKPOINT DIR [--precision TYPE] [--part PART]\n\n"
    "Verifies a checkpoint and writes its model, with the tokenizer, as a Hugging Face folder.\n"
    "A run folder stands for its newest good checkpoint. DIR must be new or empty.\n\n"
    "  --precision TYPE  fp32 (the default), bf16 or fp16\n"
    "  --part PART       policy (the default), ema (its moving average) or critic, each with any\n"
    "                    LoRA merged in; or adapter, the policy's LoRA alone in PEFT's format\n";

/* Inside DIR, which may be a mount point, a link or the working directory, so cannot be renamed. */
static const char STAGING[] = ".export.partial";

static Status read_request(const char *precision, const char *part, StateExport *out, Error *err)
{
    *out = (StateExport){.is_critic = string_is(part, "critic"),
                         .average = string_is(part, "ema"),
                         .adapter_only = string_is(part, "adapter")};
    if (!out->is_critic && !out->average && !out->adapter_only && !string_is(part, "policy"))
        return bad_input(err, "--part must be policy, ema, critic or adapter, not \"%s\"", part);
    if (precision && !dtype_parse(precision, &out->dtype))
        return bad_input(err, "--precision must be fp32, bf16 or fp16, not \"%s\"", precision);
    return OK;
}

/* But for the staging folder. Free *names even after a failure. */
static Status list_entries(const char *folder, StringList *names, Error *err)
{
    DIR *entries = opendir(folder);
    if (!entries)
        return errno == ENOENT ? OK : bad_input(err, "%s: %s", folder, strerror(errno));
    for (const struct dirent *entry; (entry = readdir(entries));) {
        const char *name = entry->d_name;
        if (!string_is(name, ".") && !string_is(name, "..") && !string_is(name, STAGING))
            names_add(names, name);
    }
    closedir(entries);
    names_sort(names);
    return OK;
}

static Status check_empty(const char *folder, Error *err)
{
    StringList names = {0};
    Status status = list_entries(folder, &names, err);
    if (status == OK && names.n)
        status = bad_input(err, "%s already holds %s; name a new or empty folder", folder,
                           names.items[0]);
    string_list_free(&names);
    return status;
}

static Status move_up(const char *folder, const char *name, Error *err)
{
    Path from = path_join(path_join(folder, STAGING).text, name), to = path_join(folder, name);
    if (rename(from.text, to.text) != 0)
        return failure(err, "cannot rename %s to %s: %s", from.text, to.text, strerror(errno));
    return OK;
}

/* Nothing loads the folder before it has its config, so that comes last. */
static Status move_all_up(const char *folder, const char *config, Error *err)
{
    StringList names = {0};
    Status status = list_entries(path_join(folder, STAGING).text, &names, err);
    for (int i = 0; i < names.n && status == OK; i++)
        if (!string_is(names.items[i], config))
            status = move_up(folder, names.items[i], err);
    string_list_free(&names);
    return status ? status : move_up(folder, config, err);
}

static Status fill_folder(const char *from, const StateExport *request, const char *folder,
                          Error *err)
{
    const Kernels *kernels;
    Path staging = path_join(folder, STAGING);
    TRY(cpu_kernels(&kernels, err));
    TRY(folder_create_empty(staging.text, err));
    Device *device = device_create(kernels, available_cores());
    Status status = state_export(device, from, request, staging.text, err);
    device_destroy(device);
    TRY(status);
    TRY(check_empty(folder, err));
    return move_all_up(folder, request->adapter_only ? ADAPTER_CONFIG : "config.json", err);
}

static Status export_part(const char *name, const char *part, StateExport *request,
                          const char *folder, Error *err)
{
    Path checkpoint;
    int64_t step;
    TRY(check_empty(folder, err));
    TRY(checkpoint_locate(name, &checkpoint, &step, err));
    Path from = path_join(checkpoint.text, request->is_critic ? "critic" : "policy");
    if (request->is_critic && !is_folder(from.text))
        return bad_input(err, "%s has no critic: its algorithm trains none", checkpoint.text);
    json_t *record;
    TRY(run_record_read(&record, checkpoint.text, err));
    json_t *model = json_object_get(json_object_get(record, "files"),
                                    request->is_critic ? "critic.model" : "policy.model");
    request->base_files = json_object_get(model, "files");
    bool is_new = !is_folder(folder);
    Status status = fill_folder(from.text, request, folder, err);
    json_decref(record);
    folder_remove(path_join(folder, STAGING).text);
    if (status && is_new)
        rmdir(folder);
    TRY(status);
    log_info("exported the %s after step %lld to %s, in %s", part, (long long)step, folder,
             dtype_name(request->dtype));
    if (!layout_has_tokenizer(folder))
        log_warning("%s has no tokenizer, because %s has none; copy its files in", folder,
                    from.text);
    return OK;
}

Status command_export(int argc, char **argv, Error *err)
{
    const char *precision = NULL, *part = NULL;
    const Flag flags[] = {
        {.name = "--precision", .value = &precision}, {.name = "--part", .value = &part}, {0}};
    const Usage usage = {
        .command = "export", .operand = "CHECKPOINT", .flags = flags, .takes_several = true};
    Arguments arguments;
    TRY(arguments_parse(&arguments, &usage, argc, argv, err));
    if (arguments.help) {
        fputs(HELP, stdout);
        return OK;
    }
    if (arguments.n_operands > 2)
        return bad_input(err, "unexpected argument \"%s\"; see `troupe export --help`", argv[2]);
    if (arguments.n_operands < 2 || !*argv[1])
        return bad_input(err, "DIR is missing; see `troupe export --help`");
    StateExport request;
    part = part ? part : "policy";
    TRY(read_request(precision, part, &request, err));
    return export_part(argv[0], part, &request, argv[1], err);
}
