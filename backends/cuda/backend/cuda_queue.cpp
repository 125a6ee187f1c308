#include "cuda/backend/cuda_queue.h"

namespace executorch_aoti::cuda {

void CudaQueue::before_call(bool waits) {
  if (!last_call_is_unchecked_) return;
  if (waits) last_call_.synchronize();
  report("in the call before this one, ");
}

void CudaQueue::after_call(bool waited) {
  if (!has_checks()) return;
  if (waited) {
    last_call_is_unchecked_ = false;
    return report("");
  }
  // Only now, with this call's work queued behind it, so that the GPU never runs dry.
  if (last_call_is_unchecked_) {
    last_call_.synchronize();
    report("in this call or the one before, ");
  }
  last_call_.record(stream());
  last_call_is_unchecked_ = true;
}

void CudaQueue::report(const char* when) {
  if (!has_fault()) return;
  wait();
  last_call_is_unchecked_ = false;
  raise_fault(when);
}

}  // namespace executorch_aoti::cuda
