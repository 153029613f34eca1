/* Streams run their work as late as a GPU may: when the host waits for it. */
#pragma once

#include <cuda_runtime.h>

#include <functional>

namespace emulator
{

/* Puts work on a stream of the current GPU, or into the graph that the stream is capturing. */
cudaError_t enqueue(cudaStream_t stream, const char *what, std::function<void()> work,
                    Site site = {});
void synchronize_all_streams();
/* For calls that a capture forbids, unless it is relaxed. They spoil the capture too. */
cudaError_t refuse_during_capture();

} // namespace emulator
