/* Starting a kernel. Every kernel source includes this, so it avoids the slow standard headers. */
#pragma once

#include <cuda_runtime.h>

namespace emulator
{

/* A kernel with its arguments. */
struct Call {
    const void *kernel;
    void (*run)(const void *arguments);
    const void *arguments;
    size_t bytes;
};

struct Launch {
    Site site;
    dim3 blocks, threads;
    size_t shared_bytes;
    cudaStream_t stream;

    template <typename... Parameters>
    void start(void (*kernel)(Parameters...), std::decay_t<Parameters>... arguments) const
    {
        static_assert((std::is_trivially_copyable_v<Parameters> && ...));
        auto call = [=] { kernel(arguments...); };
        static_assert(sizeof call - sizeof(void *) <= 4096);
#ifndef __clang__
        /* Padding may hold stale addresses, which would look like host pointers. */
        __builtin_clear_padding(&call);
#endif
        auto run = [](const void *copy) { (*static_cast<const decltype(call) *>(copy))(); };
        submit({reinterpret_cast<const void *>(kernel), run, &call, sizeof call});
    }

    void submit(Call call) const;
};

} // namespace emulator
