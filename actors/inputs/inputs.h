/* All that a run reads, found and checked against each other before any weights load. */
#pragma once

#include "actors/config/config.h"
#include "actors/steps/algorithm.h"
#include "base/files.h"
#include "engines/data/corpus/windows.h"
#include "engines/models/architecture.h"
#include "engines/store/locate.h"

typedef struct {
    int source;
    Path folder;
    bool by_text;   /* It cannot take the policy's ids. */
    int max_length; /* The most tokens that it is given. */
} RewardModel;

typedef struct {
    Path folders[N_ROLES]; /* Empty for a role with no model. The reward's is its first. */
    Architecture shapes[N_ROLES];
    Tokenizer *tokenizer;    /* The policy's. */
    Dataset train, eval, lm; /* The last two may be empty. */
    Dataset questions;       /* With eval.answers, the held-out rows again, as prompts. */
    int longest;             /* Prompt plus reply, over all rows. */
    int longest_prompt;
    struct {
        double rows, prompt_tokens, reply_tokens;
    } trained; /* Sums over the rows of data.train. */
    bool has_chat_rows, trains_on_chat_rows;
    RewardModel *reward_models;
    int n_reward_models;
    LabelSet labels; /* A classifier's. */
    int framing;     /* Special tokens that mlm puts around a piece. */
    struct {
        Windows *train, *eval; /* Make the rows of those data sets. NULL if there is no corpus. */
        Corpus documents, held_out;
        Corruption corruption;
    } corpus;
} RunInputs;

/* Fetches no more of a model than `need`. Release *out even after a failure. */
Status inputs_load(RunInputs *out, const Config *config, const Algorithm *algorithm, ModelNeed need,
                   Error *err);
/* Writes the chat template into a saved policy, if the rows went through another than its own. */
Status inputs_save_chat_template(const RunInputs *in, const Config *config, const char *folder,
                                 Error *err);
StringList inputs_paths(const RunInputs *in,
                        const Config *config); /* All that is read. Free them. */
const RewardModel *inputs_reward_model(const RunInputs *in, int source); /* Or NULL. */
int32_t inputs_eos(const RunInputs *in);                                 /* The policy's, or -1. */
void inputs_release(RunInputs *inputs);
