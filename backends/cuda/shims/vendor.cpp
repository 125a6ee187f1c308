#include "cuda/shims/vendor.h"

#include <executorch_aoti/cuda_platform.h>

#include "common/shim.h"

namespace executorch_aoti::cuda {
namespace {

constexpr size_t kRoomForALibrary = 64 << 20;  // For its streams and the kernels that it loads.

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

}  // namespace executorch_aoti::cuda
