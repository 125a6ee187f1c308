// CUDA's devices, streams, events and graphs, each with an owner.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>

#if !defined(_WIN32)
#define EXECUTORCH_AOTI_API __attribute__((visibility("default")))
#elif defined(cuda_platform_EXPORTS)
#define EXECUTORCH_AOTI_API __declspec(dllexport)
#else
#define EXECUTORCH_AOTI_API
#endif

// Throws CudaOutOfMemory or CudaError if a CUDA call fails.
#define EXECUTORCH_AOTI_CUDA_CHECK(call) ::executorch_aoti::cuda::check((call), #call)

// For clean-up, which must not throw: prints a failure and goes on.
#define EXECUTORCH_AOTI_CUDA_WARN(call) ::executorch_aoti::cuda::warn((call), #call)

namespace executorch_aoti::cuda {

class EXECUTORCH_AOTI_API CudaError : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

class EXECUTORCH_AOTI_API CudaOutOfMemory : public std::bad_alloc {
 public:
  const char* what() const noexcept override;
};

EXECUTORCH_AOTI_API void check(cudaError_t status, const char* call);
EXECUTORCH_AOTI_API void warn(cudaError_t status, const char* call) noexcept;

// Makes a device the thread's current one, and restores the earlier one.
class EXECUTORCH_AOTI_API DeviceGuard {
 public:
  explicit DeviceGuard(int index);
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard();

 private:
  int index_;
  int previous_ = 0;
};

// A stream on the current device, which does not wait for the default stream.
class EXECUTORCH_AOTI_API Stream {
 public:
  Stream();
  cudaStream_t get() const { return stream_.get(); }
  void synchronize() const;

 private:
  std::unique_ptr<CUstream_st, void (*)(cudaStream_t)> stream_;
};

class EXECUTORCH_AOTI_API Event {
 public:
  explicit Event(unsigned flags = cudaEventDisableTiming);
  cudaEvent_t get() const { return event_.get(); }
  void record(cudaStream_t stream) const;
  void synchronize() const;

  // What is queued on `later` from now on waits for what is queued on `earlier` so far.
  void order(cudaStream_t earlier, cudaStream_t later) const;

 private:
  std::unique_ptr<CUevent_st, void (*)(cudaEvent_t)> event_;
};

class EXECUTORCH_AOTI_API Graph {
 public:
  // Records, without running it, what `work` queues on the stream.
  Graph(cudaStream_t stream, const std::function<void()>& work);
  void launch(cudaStream_t stream) const;

 private:
  std::unique_ptr<CUgraphExec_st, void (*)(cudaGraphExec_t)> graph_;
};

}  // namespace executorch_aoti::cuda
