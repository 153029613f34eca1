/* Keys of where rows come from. */
#include "actors/config/key_tables.h"

/* clang-format off */
const KeySpec READING_KEYS[] = {
    {"format", TYPE_CHOICE, offsetof(ReadOptions, format), "auto",
     "The files' format; `auto` goes by the extension, and else takes JSON.",
     .choices = WORDS("auto", "json", "csv", "tsv", "text", "parquet")},
    {"header", TYPE_BOOL, offsetof(ReadOptions, header), "true",
     "Whether the first line of CSV and TSV names the columns; without it they are 0, 1 and so on."},
    {"delimiter", TYPE_STRING, offsetof(ReadOptions, delimiter), NULL,
     "What separates the cells of CSV; if not set, the first lines tell."},
    {"quotes", TYPE_CHOICE, offsetof(ReadOptions, quotes), "auto",
     "Whether double quotes enclose cells; `auto` is true in CSV, and in TSV until one cannot.",
     .choices = WORDS("auto", "false", "true")},
    {"sample_by", TYPE_CHOICE, offsetof(ReadOptions, sample_by), "line",
     "What makes a row of a text file.", .choices = WORDS("line", "paragraph", "document"), .omits_default = true,
     .fallback_for = {[ALGORITHM_PRETRAIN] = "document", [ALGORITHM_DISTILL] = "document",
                      [ALGORITHM_MLM] = "document"}},
    {0},
};

const KeySpec INPUT_KEYS[] = {
    {"field", TYPE_STRING, IN_CONFIG(data.input_field), NULL,
     "The field or column number to read from each row of --input, if not the usual one."},
    {0},
};

static const KeySpec SOURCE_KEYS[] = {
    {"path", TYPE_PATH, offsetof(DataSource, path), NULL,
     "A file, a folder, or a pattern such as `shards/*.jsonl`. In pre-training also the prefix of "
     "Megatron's .bin and .idx, or a file of `weight prefix` lines."},
    {"hub", TYPE_STRING, offsetof(DataSource, hub), NULL, "The name of a data set on the Hub."},
    {"subset", TYPE_STRING, offsetof(DataSource, subset), NULL,
     "A configuration that the data set's card lists, or else a folder inside it."},
    {"split", TYPE_STRING, offsetof(DataSource, split), NULL,
     "The split of a data set or folder, if not `train`, or in data.eval `validation` or `test`."},
    {"revision", TYPE_STRING, offsetof(DataSource, revision), NULL,
     "The Hub branch, tag or commit.", .unused_if = {"hub", "null"}},
    {"weight", TYPE_NUMBER, offsetof(DataSource, weight), NULL,
     "The source's share of each step, against the others' weights. If any has one, the default "
     "is 1; if none has, their rows are pooled.", .range = {1e-9, 1e15}},
    {"max_rows", TYPE_INT, offsetof(DataSource, max_rows), NULL,
     "Uses only this many of the source's first usable rows.", .range = {1, MAX_COUNT}},
    {0},
};

static const KeySpec PAIR_KEYS[] = {
    {"chosen", TYPE_PATH, offsetof(DataSource, chosen), NULL,
     "For pairs: the prefix of a Megatron data set whose documents are prompts with their "
     "preferred replies."},
    {"rejected", TYPE_PATH, offsetof(DataSource, rejected), NULL,
     "The prefix of one that has the same prompts, in order, with the other replies."},
    {0},
};

static const KeySpec SOURCE_TEMPLATE_KEYS[] = {
    {"prompt_template", TYPE_STRING, offsetof(DataSource, prompt_template), NULL,
     "Makes the prompt from the row's fields."},
    {0},
};

/* These keys' offsets are in Config, so the group's takes that part away again. */
#define FIELD_KEYS ROW_KEYS, offsetof(DataSource, fields) - IN_CONFIG(data.fields), .only = "fields."

static const ItemSpec SOURCE = {
    "source", sizeof(DataSource), WORDS("path", "hub", "chosen"),
    (const KeyGroup[]){
        {"", SOURCE_KEYS},
        {"", PAIR_KEYS},
        {"", READING_KEYS, offsetof(DataSource, reading), .inherits = "data."},
        {"", FIELD_KEYS, .inherits = "data."},
        {"", SOURCE_TEMPLATE_KEYS, .inherits = "data."},
        {0},
    },
};

/* Its rows are not the run's prompts, so it takes neither their fields nor their template. */
static const ItemSpec LM_SOURCE = {
    "source", sizeof(DataSource), WORDS("path", "hub"),
    (const KeyGroup[]){
        {"", SOURCE_KEYS},
        {"", READING_KEYS, offsetof(DataSource, reading), .inherits = "data."},
        {"", FIELD_KEYS, .acts_as = SFT},
        {"", SOURCE_TEMPLATE_KEYS},
        {0},
    },
    .is_documented = true,
};

const KeySpec DATA_KEYS[] = {
    {"train", TYPE_ITEMS, IN_CONFIG(data.train), NULL,
     "The training rows: files, folders or Hub data sets.", .required = true, .items = &SOURCE},
    {"split", TYPE_STRING, IN_CONFIG(data.split), NULL,
     "Divides data.train at random into shares to train on, to evaluate on and to leave out, as in "
     "`\"98,2,0\"`. A corpus is divided into runs of documents."},
    {"eval", TYPE_ITEMS, IN_CONFIG(data.eval), NULL, "Held-out rows to evaluate on.",
     .items = &SOURCE, .stand_in = "split"},
    {"lm", TYPE_ITEMS, IN_CONFIG(data.lm), NULL,
     "Rows as for sft, whose language-model loss is added to each update of the policy. A "
     "source takes only its own `fields` and `prompt_template`.",
     .items = &LM_SOURCE, .algorithms = ONLINE},
    {"shuffle", TYPE_BOOL, IN_CONFIG(data.shuffle), "true",
     "Takes the training rows in a new order each epoch."},
    {0},
};
/* clang-format on */
