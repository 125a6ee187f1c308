#pragma once

#include <executorch_aoti/cuda_allocator.h>

#include "common/queue.h"

namespace executorch_aoti::cuda {

// A stream, and when to report a fault that a kernel on it recorded: in the same call if that call
// waits, and else in the next one.
class CudaQueue final : public Queue {
 public:
  cudaStream_t stream() const { return stream_.get(); }
  void wait() const { stream_.synchronize(); }

  void before_call(bool waits);
  void after_call(bool waited);

 private:
  Memory allocate_fault() override { return allocate_pinned(sizeof(Fault)); }
  void report(const char* when);

  Stream stream_;
  Event last_call_;
  bool last_call_is_unchecked_ = false;
};

}  // namespace executorch_aoti::cuda
