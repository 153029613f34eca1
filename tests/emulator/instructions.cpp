/* Warp instructions and asynchronous copies, after the PTX ISA. Each lane leaves its operands, the
 * last computes for all, and each collects its result before any can leave new operands. */
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <immintrin.h>

#include "tests/emulator/block.h"
#include "tests/emulator/faults.h"
#include "tests/emulator/regions.h"

namespace emulator
{

static struct {
    uint64_t value[WARP];
    const void *row[WARP];
    uint32_t a[4][WARP], b[2][WARP];
    float c[WARP][4];
} operands;

static struct {
    unsigned votes;
    uint64_t value[WARP];
    uint32_t pairs[4][WARP];
    float d[WARP][4];
} results;

static void require_full_mask(unsigned mask, Site site)
{
    if (mask != ~0U)
        fault("only the full mask is emulated (%s:%d)", site.file, site.line);
}

static void require_whole_warp(unsigned lanes, const char *instruction)
{
    if (lanes != ~0U)
        fault("divergence: %s needs a whole warp, but lanes %08x have exited", instruction, ~lanes);
}

static void require_shared_chunk(const void *pointer, const char *instruction, Site site)
{
    ptrdiff_t offset = static_cast<const char *>(pointer) - place.shared;
    if (offset < 0 || size_t(offset) + 16 > place.shared_bytes)
        fault("out of bounds: %s at byte %td of %zu bytes of shared memory (%s:%d)", instruction,
              offset, place.shared_bytes, site.file, site.line);
    if (offset % 16)
        fault("misaligned shared address in %s (%s:%d)", instruction, site.file, site.line);
}

static void count_votes(unsigned lanes)
{
    results.votes = 0;
    for (int lane = 0; lane < WARP; lane++)
        results.votes |= unsigned(operands.value[lane] != 0) << lane;
    results.votes &= lanes;
}

unsigned ballot(unsigned mask, bool vote, Site site)
{
    require_full_mask(mask, site);
    operands.value[place.lane] = vote;
    meet_warp(count_votes, site);
    return results.votes;
}

static void publish_values(unsigned lanes)
{
    for (int lane = 0; lane < WARP; lane++)
        results.value[lane] = lanes >> lane & 1 ? operands.value[lane] : POISON;
}

uint64_t shuffle(unsigned mask, uint64_t value, int source, Site site)
{
    require_full_mask(mask, site);
    operands.value[place.lane] = value;
    meet_warp(publish_values, site);
    return results.value[source];
}

/* Lane l receives elements 2 (l % 4) and 2 (l % 4) + 1 of row l / 4: a matrix in row-major order
 * is its lanes' pairs in order. */
template <bool TRANSPOSED> static void read_matrices(unsigned lanes)
{
    require_whole_warp(lanes, "ldmatrix");
    uint16_t stored[4][8][8], turned[4][8][8];
    for (int lane = 0; lane < WARP; lane++)
        memcpy(stored[lane / 8][lane % 8], operands.row[lane], 16);
    if (TRANSPOSED)
        for (int matrix = 0; matrix < 4; matrix++)
            for (int row = 0; row < 8; row++)
                for (int col = 0; col < 8; col++)
                    turned[matrix][row][col] = stored[matrix][col][row];
    memcpy(results.pairs, TRANSPOSED ? turned : stored, sizeof results.pairs);
}

void load_matrices(uint32_t *out, const void *shared_row, bool transposed, Site site)
{
    require_shared_chunk(shared_row, "ldmatrix", site);
    operands.row[place.lane] = shared_row;
    meet_warp(transposed ? read_matrices<true> : read_matrices<false>, site);
    for (int matrix = 0; matrix < 4; matrix++)
        out[matrix] = results.pairs[matrix][place.lane];
}

template <typename T> static __m256 widen_row(const uint32_t *pairs)
{
    __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i *>(pairs));
    if constexpr (std::is_same_v<T, __half>)
        return _mm256_cvtph_ps(bits);
    else
        return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
}

/* One register of all lanes is an 8 x 8 matrix, laid out as above. A's four are its top left,
 * bottom left, top right and bottom right; B's two are the transposes of its top and bottom. A lane
 * has two neighbours of C's top half, then the two below them in the bottom half. */
template <typename T> static void multiply(unsigned lanes)
{
    require_whole_warp(lanes, "mma");
    __m256 a[4][8], b[2][8], b_rows[16];
    for (int i = 0; i < 4 * 8; i++)
        a[i / 8][i % 8] = widen_row<T>(&operands.a[i / 8][i % 8 * 4]);
    for (int i = 0; i < 2 * 8; i++)
        b[i / 8][i % 8] = widen_row<T>(&operands.b[i / 8][i % 8 * 4]);
    for (int k = 0; k < 16; k++)
#pragma GCC unroll 8
        for (int col = 0; col < 8; col++)
            b_rows[k][col] = b[k / 8][col][k % 8];
    for (int row = 0; row < 16; row++) {
        __m256 sum = {};
#pragma GCC unroll 16
        for (int k = 0; k < 16; k++)
            sum += a[k / 8 * 2 + row / 8][row % 8][k % 8] * b_rows[k];
#pragma GCC unroll 8
        for (int col = 0; col < 8; col++) {
            int lane = row % 8 * 4 + col / 2, element = row / 8 * 2 + col % 2;
            results.d[lane][element] = operands.c[lane][element] + sum[col];
        }
    }
}

void multiply_tiles(float *c, const uint32_t *a, uint32_t b0, uint32_t b1, bool half, Site site)
{
    int lane = place.lane;
    for (int i = 0; i < 4; i++)
        operands.a[i][lane] = a[i];
    operands.b[0][lane] = b0;
    operands.b[1][lane] = b1;
    memcpy(operands.c[lane], c, sizeof operands.c[lane]);
    meet_warp(half ? multiply<__half> : multiply<__nv_bfloat16>, site);
    memcpy(c, results.d[lane], sizeof results.d[lane]);
}

/* The data may land at any time until the wait, so the destination is unfit to read until then. */
void start_copy(void *shared, const void *global, bool read, Site site)
{
    require_shared_chunk(shared, "cp.async", site);
    if (reinterpret_cast<uintptr_t>(global) % 16)
        fault("misaligned global address in cp.async (%s:%d)", site.file, site.line);
    if (read && !is_device_address(global))
        fault("cp.async from outside device memory (%s:%d)", site.file, site.line);
    const uint64_t unfit[] = {POISON, POISON};
    memcpy(shared, unfit, sizeof unfit);
    Thread &thread = running_thread();
    thread.copies.push_back({shared, read ? global : nullptr, thread.committed_groups});
}

void commit_copies()
{
    Thread &thread = running_thread();
    thread.committed_groups = thread.copies.empty() ? 0 : thread.committed_groups + 1;
}

void await_copies(int pending)
{
    static const char zeros[16] = {};
    Thread &thread = running_thread();
    auto copy = thread.copies.begin();
    for (; copy != thread.copies.end() && copy->group < thread.committed_groups - pending; ++copy)
        memcpy(copy->to, copy->from ? copy->from : zeros, sizeof zeros);
    thread.copies.erase(thread.copies.begin(), copy);
}

} // namespace emulator
