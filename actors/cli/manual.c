#include "actors/cli/manual.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "actors/cli/rows.h"

/* Commands print their help to standard output. */
static Status print_help_to(FILE *file, const Command *command, Error *err)
{
    fflush(stdout);
    int output = dup(STDOUT_FILENO);
    if (output < 0)
        return output_failure(err);
    dup2(fileno(file), STDOUT_FILENO);
    Status status = command->run(1, (char *[]){"--help", NULL}, err);
    fflush(stdout);
    dup2(output, STDOUT_FILENO);
    close(output);
    return status;
}

static void print_as_roff(FILE *text)
{
    for (int c, previous = '\n'; (c = getc(text)) != EOF; previous = c) {
        if (previous == '\n' && c == '.')
            fputs("\\&", stdout);
        switch (c) {
        case '\\': fputs("\\e", stdout); break;
        case '-': fputs("\\-", stdout); break;
        case '\'': fputs("\\(aq", stdout); break;
        case '`': fputs("\\(ga", stdout); break;
        default: putchar(c);
        }
    }
}

static Status print_section(const Command *command, Error *err)
{
    FILE *help = tmpfile();
    if (!help)
        return failure(err, "cannot create a temporary file: %s", strerror(errno));
    Status status = print_help_to(help, command, err);
    printf(".SS %s\n%s.\n.PP\n.nf\n", command->name, command->summary);
    rewind(help);
    print_as_roff(help);
    puts(".fi");
    fclose(help);
    return status;
}

Status print_man_page(const Command *commands, Error *err)
{
    puts(".TH TROUPE 1 \"\" \"troupe " TROUPE_VERSION "\"\n"
         ".SH NAME\ntroupe \\- train language models from text, rewards and preferences\n"
         ".SH SYNOPSIS\n.B troupe\n.I COMMAND\n.RI [ arguments ]\n"
         ".SH COMMANDS");
    for (const Command *command = commands; command->name; command++)
        TRY(print_section(command, err));
    puts(".SH EXIT STATUS\n"
         "0 when done, 1 if the run failed, 2 for bad usage, config, data or model.\n"
         ".SH SEE ALSO\nThe manual in\n.IR share/doc/troupe ,\nand the recipes in\n"
         ".IR share/troupe .");
    return OK;
}

/* Flags and keys come from the command's help when they are asked for, and files from bash. */
void print_bash_completion(const Command *commands)
{
    fputs("# shellcheck shell=bash\n_troupe() {\n    local words='--help --version", stdout);
    for (const Command *command = commands; command->name; command++)
        printf(" %s", command->name);
    puts("'\n"
         "    COMPREPLY=()\n"
         "    [[ $3 == = ]] && return\n"
         "    if ((COMP_CWORD > 1)); then\n"
         "        ((COMP_CWORD > 2)) || [[ $2 == -* ]] || return 0\n"
         "        words=\"--help $(\"$1\" \"${COMP_WORDS[1]}\" --help 2>/dev/null |\n"
         "            sed -nE 's/^  (--[a-z-]+).*/\\1/p; s/^  ([a-z][a-z0-9_.]*): .*/\\1=/p')\"\n"
         "    fi\n"
         "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$2\")\n"
         "    [[ ${COMPREPLY[0]-} != *= ]] || compopt -o nospace 2>/dev/null || true\n"
         "}\n"
         "complete -o default -F _troupe troupe");
}
