#pragma once

#include <executorch_aoti/cuda_platform.h>

namespace executorch_aoti::cuda {

// Graphs have had edges for the overlapping launches of overlap.cuh since CUDA 12.3's driver.
inline bool driver_can_overlap() {
  static const int version = [] {
    int found = 0;
    EXECUTORCH_AOTI_CUDA_CHECK(cudaDriverGetVersion(&found));
    return found;
  }();
  return version >= 12030;
}

}  // namespace executorch_aoti::cuda
