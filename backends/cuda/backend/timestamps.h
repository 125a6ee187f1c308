#pragma once

#include <cuda_runtime_api.h>

#include "common/tensor.h"
#include "common/timeline.h"

namespace executorch_aoti::cuda {

// The GPU's own clock, read by a small kernel between the others, in a graph as well as outside.
class Timestamps {
 public:
  // For the marks from `first` on.
  explicit Timestamps(size_t first);

  void queue(size_t mark, cudaStream_t stream);
  void collect(Timeline& timeline, cudaStream_t stream) const;

 private:
  size_t first_;
  Memory slots_;
};

}  // namespace executorch_aoti::cuda
