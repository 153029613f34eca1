/* All that an outside source may be told of one sample, as a JSON object:
 *   prompt, response  Without markup or special tokens; a chat's prompt is its last question.
 *   label             With its own type; null if the row has none.
 *   text              The whole exchange without markup.
 *   rendered_prompt   As the policy read it.
 *   query             That and the reply, with special tokens.
 *   messages          The prompt's, and the reply as the last.
 *   response_ids, step, steps
 *   row               The row's other fields.
 *   is_chat           Whether the policy read a chat,
 *   has_messages      and whether the row itself held one. */
#pragma once

#include "base/json.h"
#include "engines/data/row.h"

json_t *question_create(const Row *row, const Text *response, const Tokens *reply,
                        const Tokenizer *tokenizer, int64_t step, int64_t steps);
/* One of the names above, or else a field of the row, dotted if nested. NULL if there is none. */
json_t *question_field(const json_t *question, const char *name);
/* A new list with that member of each question. */
json_t *questions_column(const json_t *questions, const char *name);
