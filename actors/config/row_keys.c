/* Keys of how a row becomes tokens. */
#include "actors/config/key_tables.h"

enum { PROMPTED = EVERY_ALGORITHM & ~(PRETRAIN | MLM | CLASSIFY) };

/* clang-format off */
const KeySpec ROW_KEYS[] = {
    {"fields.prompt", TYPE_STRING, IN_CONFIG(data.fields.prompt), NULL,
     "The prompt's field, if unusual. Any field may be a column's number, or a path as in `a.b`.",
     .algorithms = PROMPTED},
    {"fields.label", TYPE_STRING, IN_CONFIG(data.fields.label), NULL,
     "The field of the label that the reward gets, or that classify learns.",
     .algorithms = GENERATING | CLASSIFY},
    {"fields.chosen", TYPE_STRING, IN_CONFIG(data.fields.chosen), NULL,
     "The preferred reply's field.", .algorithms = PROMPTED},
    {"fields.rejected", TYPE_STRING, IN_CONFIG(data.fields.rejected), NULL,
     "The other reply's field.", .algorithms = PROMPTED},
    {"fields.margin", TYPE_STRING, IN_CONFIG(data.fields.margin), NULL,
     "The field of the amount by which the preferred reply should win.", .algorithms = REWARD_MODEL},
    {"fields.completion", TYPE_STRING, IN_CONFIG(data.fields.completion), NULL,
     "The field of the reply to imitate.", .algorithms = SFT | DISTILL | CUSTOM},
    {"fields.messages", TYPE_STRING, IN_CONFIG(data.fields.messages), NULL,
     "The field of a whole conversation.", .algorithms = PROMPTED},
    {"fields.text", TYPE_STRING, IN_CONFIG(data.fields.text), NULL,
     "The field of a whole text, or of a list of texts with scores."},
    {"fields.pair", TYPE_STRING, IN_CONFIG(data.fields.pair), NULL,
     "The field of the second text of a pair.", .algorithms = CLASSIFY},
    {"fields.score", TYPE_STRING, IN_CONFIG(data.fields.score), NULL,
     "The field of the scores of a list of texts.", .algorithms = PROMPTED},
    {"prompt_template", TYPE_STRING, IN_CONFIG(data.format.prompt_template), NULL,
     "Makes the prompt from the row's fields, as in `\"{question} Think first.\"`."},
    {"chat", TYPE_CHOICE, IN_CONFIG(data.format.chat), "auto",
     "Whether string prompts and transcripts become chat turns; `auto` is true if there is a "
     "template.", .choices = WORDS("auto", "false", "true"), .algorithms = PROMPTED},
    {"max_length", TYPE_INT, IN_CONFIG(data.max_length), "1024",
     "Tokens of prompt plus reply, at most the model's.", .range = {2, MAX_TOKENS}},
    {"max_prompt_length", TYPE_INT, IN_CONFIG(data.max_prompt_length), "0",
     "Tokens of the prompt; with 0, only max_length limits it.", .range = {0, MAX_TOKENS},
     .algorithms = PROMPTED},
    {"overlong", TYPE_CHOICE, IN_CONFIG(data.overlong), "drop",
     "What happens to a row past a limit; every drop and cut is counted.",
     .choices = WORDS("drop", "keep_start", "keep_end", "error"),
     .algorithms = PROMPTED | CLASSIFY},
    {"on_invalid", TYPE_CHOICE, IN_CONFIG(data.on_invalid), "error",
     "What happens to a malformed row.", .choices = WORDS("error", "skip")},
    {0},
};

const KeySpec TEMPLATE_KEYS[] = {
    {"system", TYPE_STRING, IN_CONFIG(data.format.system), NULL,
     "The system prompt, for each prompt or conversation that has none.", .algorithms = PROMPTED},
    {"chat_template", TYPE_PATH, IN_CONFIG(data.format.chat_template), NULL,
     "A Jinja file to use instead of the model's chat template.", .algorithms = PROMPTED},
    {"template_args", TYPE_VARIABLES, IN_CONFIG(data.format.template_args), NULL,
     "Variables for the chat template, as in `{enable_thinking: false}`.", .algorithms = PROMPTED},
    {0},
};
/* clang-format on */
