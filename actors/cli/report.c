#include <stdio.h>

#include "actors/cli/commands.h"
#include "actors/telemetry/page/page.h"
#include "base/files.h"

static const char HELP[] =
    "Usage: troupe report RUN_DIR ... [--output FILE]\n\n"
    "Writes one self-contained page of a run's curves, timing and samples, and prints its path.\n"
    "The run may still be going. Several runs are compared.\n\n"
    "  --output FILE  By default RUN_DIR/report.html, or ./report.html for several runs\n";

Status command_report(int argc, char **argv, Error *err)
{
    const char *output = NULL;
    const Flag flags[] = {{.name = "--output", .value = &output}, {0}};
    const Usage usage = {
        .command = "report", .operand = "RUN_DIR", .flags = flags, .takes_several = true};
    Arguments arguments;
    TRY(arguments_parse(&arguments, &usage, argc, argv, err));
    if (arguments.help) {
        fputs(HELP, stdout);
        return OK;
    }
    Path usual = path_join(arguments.n_operands == 1 ? arguments.operand : ".", "report.html");
    output = output ? output : usual.text;
    if (!ends_with(output, ".html") && !ends_with(output, ".htm"))
        return bad_input(err, "--output must name an .html file, not %s", output);
    TRY(page_write(output, argv, arguments.n_operands, err));
    puts(output);
    return OK;
}
