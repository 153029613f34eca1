/* The functions behind KERNEL_CASES, by file. */
#pragma once

#include "kernels/check/expect.h"

/* memory.c */
void transfer_case(Trial *t);
void convert_case(Trial *t);
void columns_case(Trial *t);
void checksum_case(Trial *t);
void replay_case(Trial *t);
void sleep_case(Trial *t);

/* products.c */
void linear_case(Trial *t);
void head_case(Trial *t);
void linear_rows_case(Trial *t);
void linear_repeats_case(Trial *t);

/* layers.c */
void gather_case(Trial *t);
void norm_case(Trial *t);
void norm_rows_case(Trial *t);
void activation_case(Trial *t);
void optimizer_case(Trial *t);
void dropout_case(Trial *t);

/* attention.c */
void rotary_case(Trial *t);
void attention_case(Trial *t);
void cached_attention_case(Trial *t);
void attention_forms_case(Trial *t);

/* attention_variants.c */
void varied_attention_case(Trial *t);
void decoder_attention_case(Trial *t);
void dropped_attention_case(Trial *t);

/* softmax.c */
void logprobs_case(Trial *t);
void logprobs_share_case(Trial *t);
void logprobs_rows_case(Trial *t);
void sample_case(Trial *t);
void nan_logits_case(Trial *t);
Tensor random_logits(Trial *t, int rows, int vocabulary);
Tensor random_scales(Trial *t, int rows);
/* Checks logprobs and its backward on these logits, and returns their gradient. */
Tensor check_logprobs(Trial *t, Tensor logits);

/* soft_targets.c */
void top_k_case(Trial *t);
void soft_targets_case(Trial *t);

/* experts.c */
void route_case(Trial *t);
void mix_case(Trial *t);
void expert_rows_case(Trial *t);
