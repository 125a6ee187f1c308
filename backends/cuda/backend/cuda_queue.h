#pragma once

#include <executorch_aoti/cuda_allocator.h>

#include "common/queue.h"

namespace executorch_aoti::cuda {

// A stream, and the pinned memory where its kernels record a fault.
class CudaQueue final : public Queue {
 public:
  cudaStream_t stream() const { return stream_.get(); }
  void wait() const { stream_.synchronize(); }

 private:
  Memory allocate_fault() override { return allocate_pinned(sizeof(Fault)); }

  Stream stream_;
};

}  // namespace executorch_aoti::cuda
