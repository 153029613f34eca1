#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "actors/cli/commands.h"
#include "actors/cli/recipes.h"
#include "actors/cli/rows.h"
#include "actors/placement/verdict.h"
#include "actors/scheduler/scoring.h"
#include "actors/telemetry/data_report.h"
#include "actors/telemetry/estimate_report.h"
#include "actors/telemetry/plan_report.h"
#include "actors/telemetry/telemetry.h"
#include "base/log.h"

static const char HELP[] =
    "Usage: troupe check CONFIG [key=value ...] [--json] [--nodes N --gpus N --gpu-memory GB]\n\n"
    "Checks the config, the data and the reward as `troupe run` would. Shows a sample, the\n"
    "placement, each rank's memory, and estimates of a step's time and traffic. Loads no weights\n"
    "and writes no run folder. If the plan does not fit, exits with 2 and says what to change,\n"
    "with layouts that do fit.\n\n"
    "  key=value            Overrides a key of CONFIG; `troupe run --help` lists them\n"
    "  --json               Prints one JSON object\n"
    "  --nodes N            Plans for N alike nodes (default: 1, or the Slurm allocation's)\n"
    "  --gpus N             Plans for another machine, with N GPUs a node (default: 1)\n"
    "  --gpu-memory GB      The memory of each, in 10^9 bytes (default: 80)\n\n"
    "What the estimates assume of each GPU, by default an H100:\n"
    "  --tflops N           Its sustained rate in matrix products\n"
    "  --memory-speed GB    A second, of its memory\n"
    "  --link-speed GB      A second, that it sends within its node\n"
    "  --network-speed GB   A second, that it sends to other nodes\n";

typedef struct {
    const char *nodes, *gpus, *gpu_memory;
    const char *tflops, *memory_speed, *link_speed, *network_speed;
    bool json;
} Options;

static bool parse_within(const char *text, double least, double most, double *out)
{
    char *end;
    *out = strtod(text, &end);
    return end != text && !*end && *out >= least && *out <= most;
}

static Status parse_speed(const char *flag, const char *text, double unit, double *out, Error *err)
{
    if (text && !parse_within(text, 0.001, 1e6, out))
        return bad_input(err, "%s must be a number from 0.001 to 1000000, not \"%s\"", flag, text);
    *out *= unit;
    return OK;
}

static Status parse_speeds(Speeds *out, const Options *options, Error *err)
{
    TRY(parse_speed("--tflops", options->tflops, 1e12, &out->flops, err));
    TRY(parse_speed("--memory-speed", options->memory_speed, 1e9, &out->memory, err));
    TRY(parse_speed("--link-speed", options->link_speed, 1e9, &out->link, err));
    return parse_speed("--network-speed", options->network_speed, 1e9, &out->network, err);
}

static Status choose_machine(Machine *out, const Options *options, Error *err)
{
    double nodes = 1, gpus = 1, memory = 80;
    if (options->nodes &&
        (!parse_within(options->nodes, 1, MAX_NODES, &nodes) || nodes != floor(nodes)))
        return bad_input(err, "--nodes must be an integer from 1 to %d, not \"%s\"", MAX_NODES,
                         options->nodes);
    if (options->gpus && (!parse_within(options->gpus, 0, MAX_GPUS, &gpus) || gpus != floor(gpus)))
        return bad_input(err, "--gpus must be an integer from 0 to %d, not \"%s\"", MAX_GPUS,
                         options->gpus);
    if (options->gpu_memory && !parse_within(options->gpu_memory, 0.001, 1e6, &memory))
        return bad_input(err,
                         "--gpu-memory must be a number of GB from 0.001 to 1000000, not \"%s\"",
                         options->gpu_memory);
    if (options->gpus || options->gpu_memory)
        machine_imagine(out, (int)gpus, (size_t)(memory * 1e9));
    if (options->nodes)
        out->nodes = (int)nodes;
    return parse_speeds(&out->speeds, options, err);
}

static json_t *describe_proposal(const Proposal *proposal)
{
    json_t *overrides = json_array();
    for (const char *at = proposal->overrides.data; at; at = strchr(at + 1, ' '))
        json_array_append_new(overrides, json_stringn(at + 1, strcspn(at + 1, " ")));
    return json_pack("{sosf}", "overrides", overrides, "step_seconds", proposal->seconds);
}

static Status report_json(const Plan *plan, Error *err)
{
    Proposal proposal;
    Status verdict = plan_judge(plan, &proposal, err);
    json_t *object = json_pack("{sb}", "fits", verdict == OK);
    if (proposal.overrides.length)
        json_object_set_new(object, "suggestion", describe_proposal(&proposal));
    text_free(&proposal.overrides);
    Status status = json_add_data(object, plan->inputs, &plan->config, err);
    if (status) {
        json_decref(object);
        return status;
    }
    json_add_plan(object, plan);
    json_object_set_new(object, "estimate", estimate_json(plan));
    TRY(print_json_line(object, err));
    return verdict;
}

static Status report(const Plan *plan, Error *err)
{
    Text data = {0};
    Status status = data_summary(plan->inputs, &plan->config, &data, err);
    fwrite(data.data, 1, data.length, stdout);
    text_free(&data);
    TRY(status);
    Text table = plan_table(plan), estimates = estimate_table(plan);
    printf("\n%s\n\n%s\n", table.data, estimates.data);
    fflush(stdout);
    text_free(&table);
    text_free(&estimates);
    return plan_verdict(plan, err);
}

/* A config for Slurm is usually checked before there is an allocation. */
static void settle_nodes(Machine *machine, Launcher launcher)
{
    if (launcher == LAUNCHER_SLURM && !machine->nodes && !getenv(SLURM_NODES_VARIABLE)) {
        log_info("outside a Slurm allocation, so this plan is for one node; --nodes N gives more");
        machine->nodes = 1;
    }
    if (launcher == LAUNCHER_LOCAL && machine->nodes > 1)
        log_warning("a run on %d nodes needs cluster.launcher=slurm or external", machine->nodes);
}

static Status check(const Config *config, RunInputs *inputs, const Options *options,
                    Machine *machine, Error *err)
{
    settle_nodes(machine, config->cluster.launcher);
    TRY(telemetry_check(config, err));
    Plan plan;
    const Algorithm chosen = algorithm_for(config), *algorithm = &chosen;
    TRY(inputs_load(inputs, config, algorithm, NEED_CONFIG, err));
    TRY(plan_make(&plan, config, algorithm, FOR_TRAINING, inputs, machine, err));
    Scoring *scoring;
    Status status = scoring_open(&scoring, config, inputs, err);
    scoring_destroy(scoring);
    return status ? status : options->json ? report_json(&plan, err) : report(&plan, err);
}

Status command_check(int argc, char **argv, Error *err)
{
    Options options = {0};
    const Flag flags[] = {{.name = "--json", .is_set = &options.json},
                          {.name = "--nodes", .value = &options.nodes},
                          {.name = "--gpus", .value = &options.gpus},
                          {.name = "--gpu-memory", .value = &options.gpu_memory},
                          {.name = "--tflops", .value = &options.tflops},
                          {.name = "--memory-speed", .value = &options.memory_speed},
                          {.name = "--link-speed", .value = &options.link_speed},
                          {.name = "--network-speed", .value = &options.network_speed},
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
    TRY(config_from_arguments(&config, &arguments, err));
    RunInputs inputs = {0};
    Status status = check(&config, &inputs, &options, &machine, err);
    inputs_release(&inputs);
    config_free(&config);
    return status;
}
