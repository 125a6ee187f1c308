#pragma once

#include <executorch_aoti/cuda_platform.h>

namespace executorch_aoti::cuda {

inline int driver_version() {
  static const int version = [] {
    int found = 0;
    EXECUTORCH_AOTI_CUDA_CHECK(cudaDriverGetVersion(&found));
    return found;
  }();
  return version;
}

// Graphs have had edges for the overlapping launches of overlap.cuh since CUDA 12.3's driver.
inline bool driver_can_overlap() { return driver_version() >= 12030; }

}  // namespace executorch_aoti::cuda
