/* The cases catch small faults, in every type, and say where they are. */
#include <math.h>

#include "kernels/check/trial.h"
#include "tests/cuda/emulated_gpu.h"

static const Kernels *sound;

static void linear_without_last_term(Device *device, Tensor y, Tensor x, Tensor w, Tensor bias,
                                     Tensor residual)
{
    sound->zero(device, tensor_place(tensor_shape(x.dtype, 1, x.cols > 800), x.data,
                                     tensor_bytes(x) - dtype_bytes(x.dtype)));
    sound->linear(device, y, x, w, bias, residual);
}

static void norm_without_eps(Device *device, Tensor y, Tensor x, Tensor w, Tensor bias, Norm norm)
{
    norm.eps = 0;
    sound->norm(device, y, x, w, bias, norm);
}

/* Replies miss the last key of a prompt of 300 or more. */
static void attention_without_one_key(Device *device, Tensor y, Tensor log_sum, Tensor qkv,
                                      const Attention *a)
{
    Span spans[64];
    sound->download(device, spans, a->spans);
    for (int i = 0; i < a->spans.rows; i++)
        spans[i].past -= spans[i].past >= 300;
    sound->upload(device, a->spans, spans);
    sound->attention(device, y, (Tensor){0}, qkv, a);
    for (int i = 0; i < a->spans.rows; i++)
        spans[i].past += spans[i].past >= 300;
    sound->upload(device, a->spans, spans);
    Tensor unused = tensor_retyped(y, y.dtype);
    Error err;
    assert_ok(device_allocate(device, &unused, &err));
    sound->attention(device, unused, log_sum, qkv, a);
    device_release(device, &unused);
}

static void attention_backward_off_scale(Device *device, Tensor dqkv, Tensor dy, Tensor y,
                                         Tensor log_sum, Tensor qkv, const Attention *a)
{
    Attention off = *a;
    off.scale *= 1.01F;
    sound->attention_backward(device, dqkv, dy, y, log_sum, qkv, &off);
}

static void sample_with_wider_top_k(Device *device, Tensor ids, Tensor stats, Tensor logits,
                                    Tensor scales, Tensor draws, Tensor banned)
{
    Draw host[64];
    sound->download(device, host, draws);
    for (int i = 0; i < draws.rows; i++)
        host[i].top_k += host[i].top_k > 0;
    sound->upload(device, draws, host);
    sound->sample(device, ids, stats, logits, scales, draws, banned);
}

static void dropout_from_column_0(Device *device, Tensor y, Tensor x, Tensor residual, Dropout d)
{
    d.first_col = 0;
    sound->dropout(device, y, x, residual, d);
}

static void top_k_without_last_logit(Device *device, Tensor ids, Tensor values, Tensor logits)
{
    logits.cols--;
    logits.padding++;
    sound->top_k(device, ids, values, logits);
}

static void route_backward_without_balance(Device *device, Tensor dlogits, Tensor dweights,
                                           Tensor slopes UNUSED, Tensor logits, Tensor chosen,
                                           Tensor uses, bool renormalizes)
{
    sound->route_backward(device, dlogits, dweights, NONE, logits, chosen, uses, renormalizes);
}

static void sgd_without_decay(Device *device, Tensor w, Tensor dw, const Update *update)
{
    Update off = *update;
    off.weight_decay = 0;
    sound->sgd(device, w, dw, &off);
}

static void checksum_without_last_element(Device *device, uint64_t *host, Tensor x)
{
    sound->checksum(device, host, tensor_place(tensor_shape(x.dtype, 1, x.cols - 1), x.data, 0));
}

static Status failing_finish(Device *device UNUSED, Error *err)
{
    return failure(err, "an illegal address");
}

static void assert_caught(const Kernels *faulty, DType dtype, const char *name, int seeds,
                          const char *fragment)
{
    const Case *c = KERNEL_CASES;
    while (!string_is(c->name, name))
        c++;
    Case first_seeds = *c;
    first_seeds.seeds = seeds;
    Verdict verdict = case_check(&first_seeds, (DeviceSpec){faulty, dtype, 1}, (Effort){0});
    if (!verdict.failed_seeds || !strstr(verdict.failures.data, fragment))
        fail_msg("%s in type %d lacks \"%s\": %s", name, dtype, fragment,
                 verdict.failed_seeds ? verdict.failures.data : "it passed");
    assert_int_equal(verdict.seeds, seeds);
    text_free(&verdict.failures);
}

#define ASSERT_CAUGHT(entry, fault, ...)            \
    do {                                            \
        Kernels faulty = *sound;                    \
        faulty.entry = (fault);                     \
        assert_caught(&faulty, dtype, __VA_ARGS__); \
    } while (0)

static void check_faults(const Kernels *kernels, DType dtype)
{
    sound = kernels;
    ASSERT_CAUGHT(linear, linear_without_last_term, "linear", 7, "  y[");
    ASSERT_CAUGHT(norm, norm_without_eps, "norm", 4, "seed 3: RMS");
    ASSERT_CAUGHT(attention, attention_without_one_key, "attention", 7, "  y[");
    ASSERT_CAUGHT(attention_backward, attention_backward_off_scale, "attention", 1, "  dq[");
    ASSERT_CAUGHT(sample, sample_with_wider_top_k, "sample", 6, "  ids[");
    ASSERT_CAUGHT(dropout, dropout_from_column_0, "dropout", 2, "  y[");
    ASSERT_CAUGHT(top_k, top_k_without_last_logit, "top_k", 1, "  ids[3, 0]");
    ASSERT_CAUGHT(route_backward, route_backward_without_balance, "route", 1, "  dlogits[");
    ASSERT_CAUGHT(sgd, sgd_without_decay, "optimizer", 3, "  w[0, 0] is ");
    ASSERT_CAUGHT(checksum, checksum_without_last_element, "checksum", 1, "misses element");
    ASSERT_CAUGHT(finish, failing_finish, "gather", 4, "failed at y: an illegal address");
}

static void faults_show_on_the_cpu(void **state UNUSED)
{
    check_faults(&portable_kernels, F32);
}

static void faults_show_in_the_coarsest_type(void **state UNUSED)
{
    check_faults(emulated_kernels(), BF16);
}

static void rounding_is_to_nearest_and_even(void **state UNUSED)
{
    static const float cases[][3] = {
        /* The value, and PyTorch's bfloat16 and float16 of it. */
        {0.1F, 0.10009765625F, 0.0999755859375F},
        {1.00390625F, 1, 1.00390625F},
        {1.01171875F, 1.015625F, 1.01171875F},
        {-1.00146484375F, -1, -1.001953125F},
        {65520, 65536, INFINITY},
        {0x1.8p-24F, 0x1.8p-24F, 0x1p-23F},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        assert_true(round_to(BF16, cases[i][0]) == cases[i][1]);
        assert_true(round_to(F16, cases[i][0]) == cases[i][2]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rounding_is_to_nearest_and_even),
        cmocka_unit_test(faults_show_on_the_cpu),
        cmocka_unit_test(faults_show_in_the_coarsest_type),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
