#include <math.h>
#include <stdlib.h>

#include "actors/cli/commands.h"
#include "actors/cli/local_model.h"
#include "actors/placement/verdict.h"
#include "actors/scheduler/scoring.h"
#include "actors/scheduler/warnings.h"
#include "actors/telemetry/data_report.h"
#include "actors/telemetry/plan_report.h"
#include "actors/telemetry/telemetry.h"

static const char HELP[] =
    "Usage: troupe check CONFIG [key=value ...] [--json] [--nodes N --gpus N --gpu-memory GB]\n\n"
    "Checks the config, the data and the reward as `troupe run` would, and shows a sample, the\n"
    "placement and each actor's memory. Loads no weights and writes no run folder.\n"
    "Exits with 2, and says what to change, if the plan does not fit.\n\n"
    "  key=value        Overrides a key of CONFIG; `troupe run --help` lists them\n"
    "  --json           Prints one JSON object\n"
    "  --gpus N         Plans for another machine, with N GPUs (default: 1)\n"
    "  --gpu-memory GB  The memory of each, in 10^9 bytes (default: 80)\n"
    "  --nodes N        Only 1 in this version\n";

typedef struct {
    const char *nodes, *gpus, *gpu_memory;
    bool json;
} Options;

static bool parse_within(const char *text, double least, double most, double *out)
{
    char *end;
    *out = strtod(text, &end);
    return end != text && !*end && *out >= least && *out <= most;
}

static Status choose_machine(Machine *out, const Options *options, Error *err)
{
    double nodes = 1, gpus = 1, memory = 80;
    if (options->nodes && (!parse_within(options->nodes, 1, 1e9, &nodes) || nodes != floor(nodes)))
        return bad_input(err, "--nodes must be a positive integer, not \"%s\"", options->nodes);
    if (nodes > 1)
        return bad_input(err, "--nodes above 1 is not supported by this version");
    if (options->gpus && (!parse_within(options->gpus, 0, MAX_GPUS, &gpus) || gpus != floor(gpus)))
        return bad_input(err, "--gpus must be an integer from 0 to %d, not \"%s\"", MAX_GPUS,
                         options->gpus);
    if (options->gpu_memory && !parse_within(options->gpu_memory, 0.001, 1e6, &memory))
        return bad_input(err,
                         "--gpu-memory must be a number of GB from 0.001 to 1000000, not \"%s\"",
                         options->gpu_memory);
    if (options->gpus || options->gpu_memory)
        machine_imagine(out, (int)gpus, (size_t)(memory * 1e9));
    return OK;
}

static Status report(const Plan *plan, bool as_json, Error *err)
{
    if (as_json) {
        Status verdict = plan_verdict(plan, err);
        json_t *object = json_pack("{sb}", "fits", verdict == OK);
        Status status = json_add_data(object, plan->inputs, &plan->config, err);
        if (status) {
            json_decref(object);
            return status;
        }
        json_add_plan(object, plan);
        TRY(print_json_line(object, err));
        return verdict;
    }
    Text data = {0};
    Status status = data_summary(plan->inputs, &plan->config, &data, err);
    fwrite(data.data, 1, data.length, stdout);
    text_free(&data);
    TRY(status);
    Text table = plan_table(plan);
    printf("\n%s\n", table.data);
    fflush(stdout);
    text_free(&table);
    return plan_verdict(plan, err);
}

static Status check(const Config *config, RunInputs *inputs, const Options *options,
                    Machine *machine, Error *err)
{
    TRY(telemetry_check(config, err));
    Plan plan;
    const Algorithm chosen = algorithm_for(config), *algorithm = &chosen;
    Status status = inputs_load(inputs, config, algorithm, NEED_CONFIG, err);
    warn_of_windows(inputs, config);
    TRY(status);
    TRY(plan_make(&plan, config, algorithm, FOR_TRAINING, inputs, machine, err));
    Scoring *scoring;
    status = scoring_open(&scoring, config, inputs, err);
    scoring_destroy(scoring);
    return status ? status : report(&plan, options->json, err);
}

Status command_check(int argc, char **argv, Error *err)
{
    Options options = {0};
    const Flag flags[] = {{.name = "--json", .is_set = &options.json},
                          {.name = "--nodes", .value = &options.nodes},
                          {.name = "--gpus", .value = &options.gpus},
                          {.name = "--gpu-memory", .value = &options.gpu_memory},
                          {0}};
    const Usage usage = {
        .command = "check", .operand = "CONFIG", .flags = flags, .takes_overrides = true};
    Arguments arguments;
    TRY(arguments_parse(&arguments, &usage, argc, argv, err));
    if (arguments.help) {
        fputs(HELP, stdout);
        return OK;
    }
    Machine machine = {0};
    TRY(choose_machine(&machine, &options, err));
    Config config;
    TRY(config_load(&config, arguments.operand, arguments.overrides, arguments.n_overrides, err));
    RunInputs inputs = {0};
    Status status = check(&config, &inputs, &options, &machine, err);
    inputs_release(&inputs);
    config_free(&config);
    return status;
}
