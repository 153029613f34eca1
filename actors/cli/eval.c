#include "actors/cli/commands.h"
#include "actors/cli/config_command.h"
#include "actors/cli/rows.h"
#include "actors/scheduler/driver.h"

static const char HELP[] =
    "Usage: troupe eval CONFIG [key=value ...]\n\n"
    "Evaluates policy.model on data.eval as `troupe run` would, and prints one JSON object.\n"
    "Trains nothing and writes no file. To evaluate a run's result against its start:\n\n"
    "  troupe eval CONFIG policy.model=RUN reference.model=BASE\n\n"
    "  key=value  Overrides a key of CONFIG; `troupe run --help` lists them\n";

static Status evaluate(const Config *config, Error *err)
{
    json_t *metrics;
    TRY(drive_evaluation(config, &metrics, err));
    return print_json_line(metrics, err);
}

Status command_eval(int argc, char **argv, Error *err)
{
    return command_on_config("eval", HELP, evaluate, argc, argv, err);
}
