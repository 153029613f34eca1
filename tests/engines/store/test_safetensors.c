#include <math.h>
#include <unistd.h>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "base/memory.h"
#include "base/random.h"
#include "engines/store/halves.h"
#include "engines/store/layout.h"
#include "engines/store/safetensors.h"
#include "tests/engines/store/scratch.h"

/* Headers here use ' for ". */
#define TENSOR(name, dtype, shape, begin, end) \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" #begin "," #end "]}"

enum { N_HALVES = 65536 };

static Error err;
static Archive *archive;
static const float SOME[4] = {1, 2, 3, 4};

static Text with_double_quotes(const char *json)
{
    Text text = text_from(json, strlen(json));
    for (char *quote = text.data; (quote = strchr(quote, '\''));)
        *quote = '"';
    return text;
}

static void put_tensors(const char *name, const char *header, const void *data, size_t bytes)
{
    Text json = with_double_quotes(header);
    uint64_t length = json.length;
    Text file = text_from((const char *)&length, sizeof length);
    text_append(&file, json.data, json.length);
    text_append(&file, data, bytes);
    put_bytes(name, file.data, file.length);
    text_free(&file);
    text_free(&json);
}

static void put_index(const char *index)
{
    Text json = with_double_quotes(index);
    put_text(WEIGHTS_INDEX, json.data);
    text_free(&json);
}

static Status open_scratch(void)
{
    archive_close(archive);
    return archive_open(&archive, scratch.text, &err);
}

static float first_of(const char *name)
{
    float value = 0;
    assert_ok(archive_read(archive, archive_find(archive, name), 0, 1, &value, &err));
    return value;
}

static void written_tensors_come_back(void **state)
{
    (void)state;
    const TensorInfo tensors[] = {
        {"matrix", 2, {37, 501}}, {"scalar", 0}, {"empty", 2, {0, 3}}, {"\"é\"", 3, {2, 3, 4}}};
    const size_t counts[] = {18537, 1, 0, 24};
    enum { TOTAL = 18562 };
    static uint32_t written[TOTAL], read[TOTAL];
    for (size_t i = 0; i < TOTAL; i++)
        written[i] = (uint32_t)random_bits(1, i);

    ArchiveWriter *writer;
    assert_ok(archive_writer_open_file(&writer, path_join(scratch.text, WEIGHTS_FILE), F32, tensors,
                                       LENGTH(tensors), &err));
    for (size_t at = 0, n; at < TOTAL; at += n) {
        n = MIN(TOTAL - at, 1 + random_bits(2, at) % 3000);
        assert_ok(archive_writer_append(writer, (const float *)written + at, n, &err));
    }
    assert_refused(open_scratch(), "has no " WEIGHTS_FILE);
    assert_ok(archive_writer_commit(writer, &err));
    archive_writer_close(writer);

    assert_ok(open_scratch());
    assert_int_equal(archive_size(archive), LENGTH(tensors));
    assert_int_equal(archive_find(archive, "__metadata__"), -1);
    float *out = (float *)read;
    for (size_t i = 0; i < LENGTH(tensors); out += counts[i++]) {
        int index = archive_find(archive, tensors[i].name);
        const TensorInfo *info = archive_info(archive, index);
        assert_int_equal(info->rank, tensors[i].rank);
        assert_memory_equal(info->shape, tensors[i].shape, sizeof info->shape);
        size_t cut = counts[i] / 3;
        assert_ok(archive_read(archive, index, cut, counts[i] - cut, out + cut, &err));
        assert_ok(archive_read(archive, index, 0, cut, out, &err));
    }
    assert_memory_equal(read, written, sizeof read);
}

static void an_abandoned_write_leaves_nothing(void **state)
{
    (void)state;
    ArchiveWriter *writer;
    assert_ok(archive_writer_open_file(&writer, path_join(scratch.text, WEIGHTS_FILE), F32,
                                       &(TensorInfo){"a", 1, {8}}, 1, &err));
    assert_ok(archive_writer_append(writer, SOME, 4, &err));
    archive_writer_close(writer);
    assert_int_equal(rmdir(scratch.text), 0);
    assert_int_equal(archive_writer_open_file(&writer, path_join(scratch.text, WEIGHTS_FILE), F32,
                                              NULL, 0, &err),
                     FAILED);
}

/* IEEE 754's definition, for a 16-bit format. */
static float value_of(int bits, int fraction_bits)
{
    int top = (1 << (15 - fraction_bits)) - 1, one = 1 << fraction_bits;
    int exponent = (bits >> fraction_bits) & top, fraction = bits & (one - 1);
    double value =
        ldexp(fraction + (exponent ? one : 0), MAX(exponent, 1) - top / 2 - fraction_bits);
    if (exponent == top)
        value = fraction ? NAN : INFINITY;
    return (float)(bits & 0x8000 ? -value : value);
}

static void read_flushing_subnormals(size_t first, size_t count, float *out)
{
#ifdef __SSE__
    unsigned saved = _mm_getcsr();
    _mm_setcsr(saved | 0x8040); /* Flush to zero, denormals are zero. */
#endif
    assert_ok(archive_read(archive, 0, first, count, out + first, &err));
#ifdef __SSE__
    _mm_setcsr(saved);
#endif
}

static void check_all_values(const char *header, int fraction_bits)
{
    static uint16_t halves[N_HALVES];
    static float wide[N_HALVES];
    for (int i = 0; i < N_HALVES; i++)
        halves[i] = (uint16_t)i;
    put_tensors(WEIGHTS_FILE, header, halves, sizeof halves);
    assert_ok(open_scratch());
    read_flushing_subnormals(0, 5, wide);
    read_flushing_subnormals(5, N_HALVES - 5, wide);
    for (int i = 0; i < N_HALVES; i++) {
        float expected = value_of(i, fraction_bits);
        if (isnan(expected))
            assert_true(isnan(wide[i]));
        else
            assert_memory_equal(&wide[i], &expected, sizeof expected);
    }
}

static void every_half_widens_exactly(void **state)
{
    (void)state;
    check_all_values("{" TENSOR("a", "F16", "65536", 0, 131072) "}", 10);
    check_all_values("{" TENSOR("a", "BF16", "65536", 0, 131072) "}", 7);
}

static void check_narrowed(DType dtype, float value, int wanted, bool fits)
{
    uint16_t halves[2];
    assert_int_equal(halves_narrow(dtype, (float[]){value, -value}, 2, halves), fits);
    assert_int_equal(halves[0], wanted);
    assert_int_equal(halves[1], wanted | 0x8000);
}

static void narrowing_takes_the_nearest_half_and_ties_to_even(void **state)
{
    (void)state;
    for (DType dtype = BF16; dtype <= F16; dtype++) {
        int fraction_bits = dtype == BF16 ? 7 : 10, infinity = dtype == BF16 ? 0x7F80 : 0x7C00;
        for (int bits = 0; bits < infinity; bits++) {
            bool is_last = bits + 1 == infinity;
            float low = value_of(bits, fraction_bits);
            float middle =
                low + fabsf(value_of(is_last ? bits - 1 : bits + 1, fraction_bits) - low) / 2;
            check_narrowed(dtype, low, bits, true);
            check_narrowed(dtype, nextafterf(middle, 0), bits, true);
            check_narrowed(dtype, middle, bits + bits % 2, !is_last);
            check_narrowed(dtype, nextafterf(middle, INFINITY), bits + 1, !is_last);
        }
        check_narrowed(dtype, INFINITY, infinity, true);
        check_narrowed(dtype, NAN, 0x7FFF, true);
    }
}

static void other_types_are_listed_but_not_read(void **state)
{
    (void)state;
    put_tensors(WEIGHTS_FILE,
                "{" TENSOR("w", "F32", "1", 8, 12) "," TENSOR("ids", "I64", "1", 0, 8) "}  ", SOME,
                12);
    assert_ok(open_scratch());
    assert_true(first_of("w") == 3);
    float value;
    assert_refused(archive_read(archive, archive_find(archive, "ids"), 0, 1, &value, &err),
                   "tensor ids: type I64");
}

static void damaged_headers_are_refused(void **state)
{
    (void)state;
    const char *cases[][2] = {
        {"{" TENSOR("a", "F32", "4", 0, 16) "}", "cut short (75 bytes, expected 79)"},
        {"{" TENSOR("a", "F32", "2", 0, 8) "}", "too long"},
        {"{" TENSOR("a", "F32", "2", 4, 12) "}", "follows a gap"},
        {"{" TENSOR("a", "F32", "2", 0, 8) "," TENSOR("b", "F32", "2", 4, 12) "}", "overlaps"},
        {"{" TENSOR("a", "F32", "1", 0, 4) "," TENSOR("a", "F32", "2", 4, 12) "}", "duplicate"},
        {"{" TENSOR("a", "F16", "3", 0, 12) "}", "12 bytes do not hold 3 F16"},
        {"{" TENSOR("a", "F32", "-1,-3", 0, 12) "}", "impossible size"},
        {"{" TENSOR("a", "F32", "3.0", 0, 12) "}", "impossible size"},
        {"{" TENSOR("a", "F32", "4294967296,4294967296", 0, 0) "}", "impossible size"},
        {"{" TENSOR("a", "F32", "1,1,1,1,1,1,1,1,3", 0, 12) "}", "at most 8"},
        {"{" TENSOR("a", "F32", "3", 12, 0) "}", "data_offsets"},
        {"{'a':{'dtype':'F32','shape':[3]}}", "data_offsets"},
        {"{'a':7}", "dtype"},
        {"{'a':", "header is damaged"},
        {"[]", "not a safetensors file"},
        {" []", "not a safetensors file"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        put_tensors(WEIGHTS_FILE, cases[i][0], SOME, 12);
        assert_refused(open_scratch(), cases[i][1]);
        assert_non_null(strstr(err.message, WEIGHTS_FILE));
    }
}

static void a_header_may_be_padded_at_either_end(void **state UNUSED)
{
    put_tensors(WEIGHTS_FILE, "\t\n {" TENSOR("a", "F32", "", 0, 4) "}\r ", SOME, 4);
    assert_ok(open_scratch());
    assert_true(first_of("a") == 1);
}

static void cut_or_altered_files_never_overrun(void **state)
{
    (void)state;
    put_tensors("whole", "{" TENSOR("a", "F32", "2", 0, 8) "," TENSOR("b", "F16", "2,2", 8, 16) "}",
                SOME, 16);
    Text file;
    assert_ok(file_read(path_join(scratch.text, "whole").text, 1000, &file, &err));
    for (size_t at = 0; at < file.length; at++) {
        put_bytes(WEIGHTS_FILE, file.data, at);
        assert_refused(open_scratch(), "cut short");
        char saved = file.data[at];
        file.data[at] = (char)random_bits(3, at);
        put_bytes(WEIGHTS_FILE, file.data, file.length);
        file.data[at] = saved;
        Status status = open_scratch();
        assert_true(status == BAD_INPUT || (status == OK && archive_size(archive) == 2));
    }
    assert_ok(open_scratch());
    assert_int_equal(truncate(archive_file(archive, 0), 8), 0);
    float value;
    assert_refused(archive_read(archive, 0, 0, 1, &value, &err), "cut short");
    text_free(&file);
}

static void other_formats_are_named(void **state)
{
    (void)state;
    const char *cases[][3] = {
        {"pytorch_model.bin", "", "pytorch_model.bin is in PyTorch's pickle format"},
        {"pytorch_model-00001-of-00002.bin", "", "save_pretrained"},
        {"llama.Q4_K_M.gguf", "", "GGUF format"},
        {"adapter_model.safetensors", "", "PEFT adapter"},
        {"model-00001-of-00002.safetensors", "", WEIGHTS_INDEX " is missing"},
        {WEIGHTS_FILE, "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
        {WEIGHTS_FILE, "GGUF and its tables", "a GGUF file"},
        {WEIGHTS_FILE, "PK\3\4 and its members", "torch.save"},
        {WEIGHTS_FILE, "<!DOCTYPE html>", "not a safetensors file"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        put_text(cases[i][0], cases[i][1]);
        assert_refused(open_scratch(), cases[i][2]);
        unlink(path_join(scratch.text, cases[i][0]).text);
    }
}

static void shards_are_joined_and_checked(void **state)
{
    (void)state;
    put_index("{'weight_map':{'a':'one','b':'two','c':'one'}}");
    put_tensors("one", "{" TENSOR("a", "F32", "", 0, 4) "," TENSOR("c", "F32", "", 4, 8) "}", SOME,
                8);
    assert_refused(open_scratch(), "two: missing");
    put_tensors("two", "{" TENSOR("a", "F32", "", 0, 4) "}", SOME, 4);
    assert_refused(open_scratch(), "tensor a is also in");
    put_tensors("two", "{" TENSOR("x", "F32", "", 0, 4) "}", SOME, 4);
    assert_refused(open_scratch(), "two: lacks tensor b");

    put_tensors("two", "{" TENSOR("b", "F32", "", 0, 4) "}", SOME + 3, 4);
    assert_ok(open_scratch());
    assert_true(first_of("a") == 1 && first_of("b") == 4 && first_of("c") == 2);
    assert_true(ends_with(archive_file(archive, archive_find(archive, "b")), "/two"));

    put_index("{'weight_map':{'a':'../one'}}");
    assert_refused(open_scratch(), "plain file name");
    put_index("{'metadata':{}}");
    assert_refused(open_scratch(), "weight_map");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(written_tensors_come_back),
        SCRATCH_TEST(an_abandoned_write_leaves_nothing),
        SCRATCH_TEST(every_half_widens_exactly),
        cmocka_unit_test(narrowing_takes_the_nearest_half_and_ties_to_even),
        SCRATCH_TEST(other_types_are_listed_but_not_read),
        SCRATCH_TEST(damaged_headers_are_refused),
        SCRATCH_TEST(a_header_may_be_padded_at_either_end),
        SCRATCH_TEST(cut_or_altered_files_never_overrun),
        SCRATCH_TEST(other_formats_are_named),
        SCRATCH_TEST(shards_are_joined_and_checked),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    archive_close(archive);
    return failures;
}
