#pragma once

#include <executorch_aoti/cuda_allocator.h>

#include "common/arena.h"
#include "common/device.h"
#include "cuda/backend/cuda_queue.h"
#include "cuda/backend/graph_cache.h"
#include "cuda/backend/timestamps.h"
#include "cuda/kernels/overlap_support.h"

namespace executorch_aoti::cuda {

class CudaDevice final : public Device {
 public:
  // The device of this number must be the current one.
  explicit CudaDevice(int index);

  Place place() const override { return Place::kCuda; }
  int index() const override { return index_; }
  void* stream() const override { return line().stream(); }
  uint32_t architecture() const override { return architecture_; }
  uint32_t driver() const override { return driver_version(); }
  std::shared_ptr<void> enter() const override { return std::make_shared<DeviceGuard>(index_); }
  Place locate(const void* data) const override;

  Memory allocate(size_t bytes) override { return allocate_device(bytes); }
  Memory scratch(size_t bytes) override { return arena_.take(bytes); }
  Memory allocate_input(size_t bytes) const override;
  void copy(const Tensor& to, const Tensor& from) override;
  void copy_weights(const std::vector<Piece>& pieces) override;
  void fill_zero(void* data, size_t bytes) override;
  void wait() override { line().wait(); }

  std::vector<Tensor> call(CompiledModel& model, const Call& call) override;
  void await_step(int lane) override { lanes_[lane].ended.synchronize(); }
  void check_step(int lane) override;
  std::shared_ptr<void> detach() noexcept override;

 private:
  // Memory at a fixed address that is replaced when it proves too small.
  struct Block {
    Memory memory;
    size_t size = 0;

    void reserve(size_t bytes, MemoryPool::Allocate allocate);
    char* at(size_t offset) const { return static_cast<char*>(memory.get()) + offset; }
  };

  struct Lane {
    Event ended;
    uint64_t earlier_faults = 0;
  };

  // The host memory that a queued upload reads: none, ours, or the caller's too.
  enum class Source { kDevice, kStaging, kCallers };

  CudaQueue& line() const { return static_cast<CudaQueue&>(queue()); }
  std::vector<Tensor> run(CompiledModel& model, const Call& call);
  void run_step(CompiledModel& model, const Call& call);
  std::vector<Tensor> run_profiled(CompiledModel& model, const std::vector<Tensor>& inputs);
  void stamp() override { timestamps_->queue(timeline->size() - 1, line().stream()); }
  Memory allocate_overflow(size_t bytes);
  void follow(cudaStream_t caller);
  std::vector<Tensor> place_inputs(const std::vector<Input>& inputs);
  Source upload(const std::vector<Input>& inputs, const std::vector<Tensor>& placed);
  Tensor start_download(const Tensor& result);
  std::vector<Tensor> deliver(const std::vector<Tensor>& results, const Call& call);

  int index_;
  uint32_t architecture_;
  Event handover_;
  Lane lanes_[2];
  Event uploaded_;
  bool upload_in_flight_ = false;
  Arena arena_;
  Block inputs_;   // On the device, where the graphs read them.
  Block staging_;  // Pinned, for the host inputs that we stage.
  MemoryPool device_results_{allocate_device};
  MemoryPool pinned_results_{allocate_pinned};
  GraphCache graphs_;
  std::optional<Timestamps> timestamps_;
};

}  // namespace executorch_aoti::cuda
