/* Keys of what a run records. */
#include "actors/config/key_tables.h"

#define IN_WANDB(field) IN_CONFIG(logging.wandb.field)

/* clang-format off */
const KeySpec LOGGING_KEYS[] = {
    {"logging.samples", TYPE_INT, IN_CONFIG(logging.samples), "4",
     "Samples written to samples.jsonl each step.", .range = {0, MAX_COUNT}, .word = "all",
     .algorithms = DRAWING | PRETRAIN, .fallback_for = {[ALGORITHM_PRETRAIN] = "0"}},
    {"logging.tensorboard", TYPE_BOOL, IN_CONFIG(logging.tensorboard), "false",
     "Writes the metrics to tensorboard/ as well."},
    {"logging.trace", TYPE_BOOL, IN_CONFIG(logging.trace), "false",
     "Writes trace.json, a Chrome trace of each actor's requests."},
    {"logging.wandb.project", TYPE_STRING, IN_WANDB(project), NULL,
     "Copies the run to this Weights & Biases project. If not set, WANDB_PROJECT."},
    {"logging.wandb.entity", TYPE_STRING, IN_WANDB(entity), NULL,
     "The project's user or team. If not set, WANDB_ENTITY, or the API key's default."},
    {"logging.wandb.name", TYPE_STRING, IN_WANDB(name), NULL,
     "The name that W&B shows. If not set, WANDB_NAME."},
    {"logging.wandb.id", TYPE_STRING, IN_WANDB(id), NULL,
     "The W&B run to create or continue. If not set, WANDB_RUN_ID, the run folder's, or a new one."},
    {"logging.wandb.group", TYPE_STRING, IN_WANDB(group), NULL,
     "Groups runs. If not set, WANDB_RUN_GROUP."},
    {"logging.wandb.job_type", TYPE_STRING, IN_WANDB(job_type), NULL,
     "Tells a group's runs apart. If not set, WANDB_JOB_TYPE."},
    {"logging.wandb.notes", TYPE_STRING, IN_WANDB(notes), NULL,
     "A description. If not set, WANDB_NOTES."},
    {"logging.wandb.tags", TYPE_STRINGS, IN_WANDB(tags), NULL,
     "Labels. If not set, WANDB_TAGS, split at commas."},
    {"logging.wandb.mode", TYPE_CHOICE, IN_WANDB(mode), NULL,
     "offline only writes a file for `wandb sync`. If not set, WANDB_MODE, or online.",
     .choices = WORDS("", "online", "offline", "disabled")},
    {"logging.wandb.resume", TYPE_CHOICE, IN_WANDB(resume), NULL,
     "Whether a W&B run with this id may, must or must not exist. If not set, WANDB_RESUME, or allow.",
     .choices = WORDS("", "allow", "must", "never")},
    {"logging.wandb.interval", TYPE_NUMBER, IN_WANDB(interval), "15",
     "Seconds between uploads, and between readings of the system.", .range = {0.1, 30}},
    {"logging.wandb.finish_timeout", TYPE_NUMBER, IN_WANDB(finish_timeout), "30",
     "When the run ends, seconds to wait for a W&B that takes nothing.", .range = {0, 86400}},
    {0},
};
/* clang-format on */
