#include "cuda/shims/vendor.h"

#include <executorch_aoti/cuda_platform.h>

#include <algorithm>
#include <limits>

#include "common/shim.h"

namespace executorch_aoti::cuda {
namespace {

constexpr int kLaunchesPerTiming = 8;
constexpr int kTimings = 3;
constexpr size_t kRoomForALibrary = 64 << 20;  // For its streams and the kernels that it loads.

// The library's own ranking stands unless another is clearly quicker, so noise changes little.
constexpr float kClearGain = 0.97f;

float time_in_graph(const std::function<void()>& launch) {
  const auto stream = static_cast<cudaStream_t>(device().stream());
  launch();  // Loads the kernel, which a capture must not have to do.
  const Graph graph(stream, [&] {
    for (int i = 0; i < kLaunchesPerTiming; ++i) launch();
  });
  const Event start(cudaEventDefault);
  const Event stop(cudaEventDefault);
  float best = std::numeric_limits<float>::max();
  graph.launch(stream);
  for (int i = 0; i < kTimings; ++i) {
    start.record(stream);
    graph.launch(stream);
    stop.record(stream);
    stop.synchronize();
    float milliseconds = 0;
    EXECUTORCH_AOTI_CUDA_CHECK(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()));
    best = std::min(best, milliseconds);
  }
  return best;
}

}  // namespace

SharedLibrary open_vendor_library(const std::string& name, int major, const std::string& wheel) {
#ifdef _WIN32
  const std::string file = concat(name, "64_", major, ".dll");
#else
  const std::string file = concat("lib", name, ".so.", major);
#endif
  try {
    return SharedLibrary::open(file);
  } catch (const Failure& failure) {
    AOTI_FAIL(NotFound, "this model calls ", name, ", which could not be loaded (", failure.what(),
              "). Run `pip install ", wheel, "`");
  }
}

void blame_a_full_gpu(const char* call) {
  static_cast<void>(cudaGetLastError());  // The library may have left its error there.
  size_t free = 0;
  size_t total = 0;
  EXECUTORCH_AOTI_CUDA_CHECK(cudaMemGetInfo(&free, &total));
  AOTI_CHECK(free >= kRoomForALibrary, MemoryAllocationFailed, "CUDA is out of memory: ", call,
             " failed with ", free >> 20, " MiB free. Free memory on the GPU and try again");
}

size_t fastest(size_t count, const std::function<void(size_t)>& launch) {
  if (count == 1) return 0;
  std::optional<size_t> best;
  float best_time = 0;
  for (size_t i = 0; i < count; ++i) {
    try {
      const float time = time_in_graph([&] { launch(i); });
      if (!best || time < best_time * kClearGain) best = i, best_time = time;
    } catch (const std::exception&) {
      if (!best && i + 1 == count) throw;
    }
  }
  return best.value();
}

}  // namespace executorch_aoti::cuda
