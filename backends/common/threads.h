// Sharing work among the host's cores.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

namespace executorch_aoti {

using Task = std::function<void(int64_t index)>;

// OMP_NUM_THREADS if it is set, and else as many cores as the process may keep busy.
int default_threads();

// Runs tasks 0 to count - 1 on up to `threads` threads, and raises the first failure. The caller
// is one of them and waits for no helper that has not begun, so a busy machine only slows it down.
void share_out(int64_t count, int threads, const Task& task);

// The same on OpenMP's threads. Where a model has those, they spin between its loops, and others
// would only compete with them. It waits for every one, and returns the time that this wasted.
using OpenMpParallel = void (*)(void (*work)(void*), void* data, unsigned threads, unsigned flags);
std::chrono::nanoseconds share_out(int64_t count, int threads, const Task& task,
                                   OpenMpParallel parallel);

}  // namespace executorch_aoti
