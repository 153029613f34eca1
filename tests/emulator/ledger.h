/* What a process holds and has done. With TROUPE_EMULATOR_LEDGER, each process keeps this in a file
 * of that folder, where tests read it, and the live processes share the GPUs' memory. */
#pragma once

#include <stddef.h>

namespace emulator
{

/* tests/support/emulator.py knows this order. LAUNCHES counts all that is put on a stream singly.
 */
enum Counter { ALLOCATIONS, SYNCHRONIZATIONS, LAUNCHES, GRAPH_LAUNCHES, CAPTURES, COUNTERS };

void count(Counter counter);

bool take_bytes(int gpu, size_t bytes); /* False if they do not fit. */
void return_bytes(int gpu, size_t bytes);
size_t bytes_in_use(int gpu);

} // namespace emulator
