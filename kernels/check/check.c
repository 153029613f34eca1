#include "kernels/check/cases.h"

const Case KERNEL_CASES[] = {
    {"transfer", transfer_case, AGAINST_ITSELF, 3, 2},
    {"convert", convert_case, AGAINST_REFERENCE, 8, 2},
    {"columns", columns_case, AGAINST_ITSELF, 8, 4},
    {"checksum", checksum_case, AGAINST_ITSELF, 4, 2},
    {"gather", gather_case, AGAINST_REFERENCE, 12, 4},
    {"norm", norm_case, AGAINST_REFERENCE, 16, 4},
    {"norm_rows", norm_rows_case, AGAINST_ITSELF, 6, 2},
    {"activation", activation_case, AGAINST_REFERENCE, 20, 5},
    {"dropout", dropout_case, AGAINST_REFERENCE, 8, 2},
    {"rotary", rotary_case, AGAINST_REFERENCE, 8, 2},
    {"optimizer", optimizer_case, AGAINST_REFERENCE, 8, 4},
    {"logprobs", logprobs_case, AGAINST_REFERENCE, 10, 2},
    {"logprobs_share", logprobs_share_case, AGAINST_REFERENCE, 4, 2},
    {"logprobs_rows", logprobs_rows_case, AGAINST_ITSELF, 4, 2},
    {"sample", sample_case, AGAINST_REFERENCE, 14, 4},
    {"nan_logits", nan_logits_case, AGAINST_ITSELF, 2, 2},
    {"top_k", top_k_case, AGAINST_REFERENCE, 10, 3},
    {"soft_targets", soft_targets_case, AGAINST_REFERENCE, 8, 3},
    {"route", route_case, AGAINST_REFERENCE, 10, 3},
    {"mix", mix_case, AGAINST_REFERENCE, 8, 2},
    {"expert_rows", expert_rows_case, AGAINST_ITSELF, 2, 1},
    {"linear", linear_case, AGAINST_REFERENCE, 20, 6},
    {"head", head_case, AGAINST_REFERENCE, 8, 2},
    {"linear_rows", linear_rows_case, AGAINST_ITSELF, 10, 3},
    {"linear_repeats", linear_repeats_case, AGAINST_ITSELF, 4, 2},
    {"attention", attention_case, AGAINST_REFERENCE, 16, 4},
    {"cached_attention", cached_attention_case, AGAINST_REFERENCE, 10, 4},
    {"attention_forms", attention_forms_case, AGAINST_ITSELF, 10, 3},
    {"varied_attention", varied_attention_case, AGAINST_REFERENCE, 9, 4},
    {"decoder_attention", decoder_attention_case, AGAINST_ITSELF, 6, 2},
    {"dropped_attention", dropped_attention_case, AGAINST_ITSELF, 2, 1},
    {"replay", replay_case, AGAINST_ITSELF, 4, 2},
    {"sleep", sleep_case, WHILE_MAY_SLEEP, 2, 1},
    {0},
};

bool case_applies(const Case *kernel_case, const Kernels *kernels)
{
    return kernel_case->kind != WHILE_MAY_SLEEP || kernels->set_asleep;
}

/* Returns whether the device still works. */
static bool check_seed(const Case *kernel_case, Device *device, int seed, Effort effort,
                       Verdict *verdict)
{
    Trial trial = {.device = device,
                   .dtype = device->dtype,
                   .seed = seed,
                   .effort = effort,
                   .verdict = verdict};
    /* The quick seeds leave overruns to a sanitizer, from which a guard would hide them. */
    trial.guarded = device->kernels->finish && seed >= kernel_case->quick_seeds;
    Trial judge = {.dtype = device->dtype, .seed = seed, .effort = effort, .subject = &trial};
    kernel_case->run(&trial);
    expect_guards_intact(&trial);
    if (kernel_case->kind == AGAINST_REFERENCE && !effort.digest_only && !trial.abandoned) {
        judge.device = device_create(&reference_kernels, 1);
        kernel_case->run(&judge);
        trial_end(&judge);
        device_destroy(judge.device);
    }
    trial_end(&trial);
    verdict->seeds++;
    verdict->failed_seeds += trial.failed;
    return !trial.abandoned;
}

Verdict case_check(const Case *kernel_case, DeviceSpec spec, Effort effort)
{
    Verdict verdict = {0};
    Device *device = NULL;
    Error err;
    spec.may_sleep = kernel_case->kind == WHILE_MAY_SLEEP;
    int seeds = effort.quick ? kernel_case->quick_seeds : kernel_case->seeds;
    for (int seed = 0; seed < seeds; seed++) {
        if (!device && device_open(&device, spec, &err)) {
            text_appendf(&verdict.failures, "cannot open the device: %s\n", err.message);
            break;
        }
        if (!check_seed(kernel_case, device, seed, effort, &verdict)) {
            device_destroy(device);
            device = NULL;
        }
    }
    device_destroy(device);
    return verdict;
}
