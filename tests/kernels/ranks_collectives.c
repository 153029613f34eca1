/* The table of collectives, against sums and copies made on the host.
 * Ranks: 2 3 8
 * Emulated ranks: 3
 */
#include <math.h>
#include <stdlib.h>

#include "base/random.h"
#include "tests/ranks.h"

static const Collectives *table;
static Device *device;
static World *world;
static Channel *all;
static Tensor taken[600];
static size_t n_taken;

static int join(void **state UNUSED)
{
    Error err;
    WorldSpec spec = ranks_spec();
    assert_ok(table->join(&world, device, &spec, &err));
    assert_ok(table->split(world, &all, 7, &err));
    return 0;
}

static int leave(void **state UNUSED)
{
    Error err;
    assert_ok(table->finish(world, &err));
    assert_ok(device_finish(device, &err));
    table->leave(world);
    while (n_taken)
        device_release(device, &taken[--n_taken]);
    return 0;
}

static Tensor zeros(DType dtype, size_t size)
{
    Error err;
    assert_true(n_taken < LENGTH(taken));
    taken[n_taken] = tensor_shape(dtype, 1, (int)size);
    assert_ok(device_allocate(device, &taken[n_taken], &err));
    return taken[n_taken++];
}

/* Small whole numbers, whose sums are exact in every type and order. */
static int term(int rank, size_t i)
{
    return (int)((i * 7 + i / 1021 + (size_t)rank * (i % 5 + 1)) % 31) - 15;
}

/* The last step is a kernel, which a collective must wait for. */
static Tensor given(DType dtype, size_t size, const void *words)
{
    Tensor wide = zeros(dtype == I32 ? I32 : F32, size), x = zeros(dtype, size);
    LAUNCH(device, upload, wide, words);
    LAUNCH(device, copy, x, wide);
    return x;
}

typedef union {
    float number;
    int32_t integer;
} Word;

static Tensor terms(DType dtype, size_t size, int rank)
{
    Word *words = NEW(Word, size);
    for (size_t i = 0; i < size; i++)
        words[i] = dtype == I32 ? (Word){.integer = term(rank, i)} : (Word){(float)term(rank, i)};
    Tensor x = given(dtype, size, words);
    free(words);
    return x;
}

static Word *read_words(Tensor x)
{
    Word *words = NEW(Word, x.size);
    Tensor wide = dtype_bytes(x.dtype) == sizeof(Word) ? x : zeros(F32, x.size);
    if (wide.data != x.data)
        LAUNCH(device, copy, wide, x);
    LAUNCH(device, download, words, wide);
    return words;
}

/* x is the sum of the terms, from `first` on, of ranks `low`, `low + step` and so on below `high`.
 */
static void assert_sum(Tensor x, size_t first, int low, int high, int step)
{
    Word *words = read_words(x);
    for (size_t i = 0; i < x.size; i++) {
        int wanted = 0;
        for (int rank = low; rank < high; rank += step)
            wanted += term(rank, first + i);
        double got = x.dtype == I32 ? (double)words[i].integer : words[i].number;
        if (got != wanted)
            fail_msg("rank %d: element %zu of %zu is %g, not %d", ranks.rank, i, x.size, got,
                     wanted);
    }
    free(words);
}

static void assert_terms(Tensor x, size_t first, int rank)
{
    assert_sum(x, first, rank, rank + 1, 1);
}

static Tensor part_of(Tensor whole, int rank)
{
    size_t size = whole.size / (size_t)ranks.size;
    return tensor_run(whole, (size_t)rank * size, size);
}

/* More than two of MPI's pieces for each rank, or more than one of the stand-in's. */
static size_t large_part(void)
{
    return ranks.on_gpu ? 20011 : ranks.size <= 3 ? 270001 : 9001;
}

static void all_reduce_sums_any_size(void **state UNUSED)
{
    const size_t sizes[] = {0, 1, 1001, large_part() * ranks.size + 1};
    const DType types[] = {I32, ranks.dtype};
    for (size_t i = 0; i < LENGTH(sizes) * LENGTH(types); i++) {
        Tensor x = terms(types[i % 2], sizes[i / 2], ranks.rank);
        table->wait(world, table->all_reduce(all, x));
        assert_sum(x, 0, 0, ranks.size, 1);
    }
}

static void parts_are_summed_and_gathered_in_place_or_not(void **state UNUSED)
{
    for (int i = 0; i < 4; i++) {
        size_t size = i < 2 ? 3 : large_part(), first = size * ranks.rank;
        bool in_place = i % 2;
        Tensor whole = terms(ranks.dtype, size * ranks.size, ranks.rank);
        Tensor part = in_place ? part_of(whole, ranks.rank) : zeros(ranks.dtype, size);
        table->wait(world, table->reduce_scatter(all, part, whole));
        assert_sum(part, first, 0, ranks.size, 1);
        if (!in_place)
            assert_terms(whole, 0, ranks.rank);
        table->wait(world, table->all_gather(all, whole, part));
        assert_sum(whole, 0, 0, ranks.size, 1);
    }
}

static void sums_repeat_and_all_ranks_agree(void **state UNUSED)
{
    const size_t size = 20000;
    float *noise = NEW(float, size);
    for (size_t i = 0; i < size; i++)
        noise[i] = ldexpf(random_normal((uint64_t)ranks.rank, i), (int)((i + ranks.rank) % 9));
    Tensor x = given(ranks.dtype, size, noise), again = given(ranks.dtype, size, noise);
    Tensor few = given(ranks.dtype, 50, noise), everyones = zeros(ranks.dtype, size * ranks.size);
    table->all_reduce(all, x);
    table->all_reduce(all, few);
    table->wait(world, table->all_reduce(all, again));
    table->wait(world, table->all_gather(all, everyones, again));
    Word *own = read_words(x), *others = read_words(everyones), *start = read_words(few);
    for (int rank = 0; rank < ranks.size; rank++)
        assert_memory_equal(own, others + rank * size, size * sizeof *own);
    if (!ranks.on_gpu) /* MPI's order depends on neither size nor place. */
        assert_memory_equal(own, start, few.size * sizeof *own);
    free(noise);
    free(own);
    free(others);
    free(start);
}

static void all_to_all_transposes(void **state UNUSED)
{
    const size_t size = 5003;
    Tensor from = terms(ranks.dtype, size * ranks.size, ranks.rank);
    Tensor to = zeros(ranks.dtype, from.size);
    table->wait(world, table->all_to_all(all, to, from));
    for (int rank = 0; rank < ranks.size; rank++)
        assert_terms(part_of(to, rank), size * ranks.rank, rank);
}

/* Around a ring, with every send named before any receive. */
static void parcels_match_in_order(void **state UNUSED)
{
    int next = (ranks.rank + 1) % ranks.size, before = (ranks.rank + ranks.size - 1) % ranks.size;
    size_t size = ranks.size == 2 ? 4 * large_part() : 100;
    Tensor first = zeros(ranks.dtype, size), second = zeros(I32, 9);
    const Parcel parcels[] = {{terms(ranks.dtype, size, ranks.rank), next, true},
                              {terms(I32, 9, ranks.rank + 50), next, true},
                              {first, before},
                              {second, before}};
    table->wait(world, table->exchange(all, parcels, LENGTH(parcels)));
    assert_terms(first, 0, before);
    assert_terms(second, 0, before + 50);
}

/* More are under way than the GPU's side stream has events. */
static void channels_interleave_and_one_wait_covers_all_before(void **state UNUSED)
{
    Error err;
    Channel *alternate, *alone;
    assert_ok(table->split(world, &alternate, ranks.rank % 2, &err));
    assert_ok(table->split(world, &alone, ranks.rank, &err));
    Channel *channels[] = {all, alternate, alone};
    size_t count = ranks.on_gpu ? 150 : 9;
    Tensor x = terms(F32, 4 * count, ranks.rank);
    uint64_t launches = kernel_launches;
    Transfer last = 0;
    for (size_t i = 0; i < count; i++)
        last = table->all_reduce(channels[i % 3], tensor_run(x, 4 * i, 4));
    table->wait(world, last);
    if (!ranks.on_gpu)
        assert_true(kernel_launches >= launches + count);
    for (size_t i = 0; i<count; i += count> 9 ? 21 : 3) {
        assert_sum(tensor_run(x, 4 * i, 4), 4 * i, 0, ranks.size, 1);
        assert_sum(tensor_run(x, 4 * i + 4, 4), 4 * i + 4, ranks.rank % 2, ranks.size, 2);
        assert_terms(tensor_run(x, 4 * i + 8, 4), 4 * i + 8, ranks.rank);
    }
}

int main(int argc, char **argv)
{
    ranks_start(argc, argv);
    table = ranks.collectives;
    device = ranks_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(all_reduce_sums_any_size, join, leave),
        cmocka_unit_test_setup_teardown(parts_are_summed_and_gathered_in_place_or_not, join, leave),
        cmocka_unit_test_setup_teardown(sums_repeat_and_all_ranks_agree, join, leave),
        cmocka_unit_test_setup_teardown(all_to_all_transposes, join, leave),
        cmocka_unit_test_setup_teardown(parcels_match_in_order, join, leave),
        cmocka_unit_test_setup_teardown(channels_interleave_and_one_wait_covers_all_before, join,
                                        leave),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    device_destroy(device);
    return ranks_end(failures);
}
