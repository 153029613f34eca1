#include "tests/fuzz/targets.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

const FuzzTarget fuzz_targets[] = {
    {"checkpoint", fuzz_checkpoint},
    {"config", fuzz_config},
    {"megatron", fuzz_megatron},
    {"message", fuzz_message},
    {"parquet", fuzz_parquet},
    {"reward", fuzz_reward},
    {"rows", fuzz_rows},
    {"safetensors", fuzz_safetensors},
    {"template", fuzz_template},
    {"tokenizer", fuzz_tokenizer},
    {0},
};

/* To standard output, since the fuzzer closes standard error to silence warnings. */
void broken(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    putchar('\n');
    fflush(stdout);
    abort();
}
