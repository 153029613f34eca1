/* Prints this machine's peak of fp32 fused multiply-adds on all cores, in FLOP a second. */
#include <omp.h>
#include <stdio.h>

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32 };
#else
enum { VECTOR_BYTES = 16 };
#endif
enum { CHAINS = 12, STEPS = 1 << 24, TRIALS = 8 };

typedef float Vector __attribute__((vector_size(VECTOR_BYTES)));

static volatile float one = 1;

/* Enough independent chains to hide the latency, and few enough to stay in registers. */
static void run_chains(void)
{
    Vector sums[CHAINS], factor = (Vector){0} + one / 2, total = {0};
    for (int i = 0; i < CHAINS; i++)
        sums[i] = factor + one;
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++)
            sums[i] = sums[i] * factor + factor;
    }
    for (int i = 0; i < CHAINS; i++)
        total += sums[i];
    volatile Vector kept = total;
    (void)kept;
}

int main(void)
{
    double best = 0, flops = 2.0 * CHAINS * STEPS * VECTOR_BYTES / sizeof(float);
    for (int trial = 0; trial < TRIALS; trial++) {
        double start = omp_get_wtime();
#pragma omp parallel
        run_chains();
        double rate = flops * omp_get_max_threads() / (omp_get_wtime() - start);
        best = rate > best ? rate : best;
    }
    printf("%.0f\n", best);
    return 0;
}
