// All that differs between the CUDA backend and the host backend.
#pragma once

#include <functional>
#include <optional>

#include "common/checksum.h"
#include "common/queue.h"
#include "common/step.h"
#include "common/tensor.h"
#include "common/timeline.h"

namespace executorch_aoti {

class CompiledModel;

struct Input {
  Tensor tensor;
  Shape expected_strides;  // The dense layout that the model was compiled for.
};

struct Call {
  std::vector<Input> inputs;

  // Gives the tensor that output `index` is written to. Without it, outputs get new memory.
  std::function<Tensor(size_t index, const Tensor& result)> destination;
  Place results_in = Place::kHost;

  // GPU inputs are ready on this stream, and new GPU outputs become ready on it.
  void* caller_stream = nullptr;

  // Leaves a fault to the next wait(), or the next call that is not queued, so that a call with
  // results on the GPU need not wait. Until then its results may be wrong: nobody may read them.
  bool queued = false;

  // For the engine. Such a call gives no results but the tokens that it draws.
  const Step* step = nullptr;
};

// One delegate handle's memory, and its way to the queue. One thread at a time may use it.
class Device {
 public:
  explicit Device(std::shared_ptr<Queue> queue) : queue_(std::move(queue)) {}
  virtual ~Device() = default;

  Queue& queue() const { return *queue_; }

  // Before any work: changes over to `shared`, or makes its own queue that if there is none yet.
  void share_queue(std::shared_ptr<Queue>& shared) {
    if (!shared) shared = queue_;
    queue_ = shared;
  }

  // Products and convolutions of float32 may round their operands to TF32.
  bool allows_tf32 = false;
  int threads = 1;               // The most that work on the host may use.
  const Step* step = nullptr;    // The present call's.
  Timeline* timeline = nullptr;  // Set while a call is profiled.

  void mark(const char* kernel, const char* layers = "") {
    if (!timeline) return;
    timeline->push_back({kernel, layers, 0});
    stamp();
  }

  virtual Place place() const = 0;
  virtual int index() const { return 0; }
  virtual void* stream() const { return nullptr; }

  // 90 for sm_90, and 13020 for CUDA 13.2's driver. Zero on the host.
  virtual uint32_t architecture() const { return 0; }
  virtual uint32_t driver() const { return 0; }

  // Makes this the thread's device until the result is dropped.
  virtual std::shared_ptr<void> enter() const { return nullptr; }

  // Where an argument that ExecuTorch passed really is: its device tag can be wrong.
  virtual Place locate(const void*) const { return Place::kHost; }

  // Memory that outlives calls, and memory for use within one call.
  virtual Memory allocate(size_t bytes) = 0;
  virtual Memory scratch(size_t bytes) = 0;

  // Host memory that inputs are read from at the least cost.
  virtual Memory allocate_input(size_t bytes) const { return allocate_host(bytes); }

  // Between any layouts and places. Host memory may be reused as soon as this returns.
  virtual void copy(const Tensor& to, const Tensor& from) = 0;
  virtual void copy_weights(const std::vector<Piece>& pieces) { copy_and_hash(pieces, threads); }
  virtual void fill_zero(void* data, size_t bytes) = 0;
  virtual void wait() {}

  // Waits, and raises a fault that a queued call has left.
  void finish() {
    wait();
    queue_->has_queued_calls = false;
    queue_->raise_fault("in a queued call, ");
  }

  virtual std::vector<Tensor> call(CompiledModel& model, const Call& call) = 0;

  // Until the last step of a lane has ended, and then raises its fault. The first needs no lock.
  virtual void await_step(int /*lane*/) {}
  virtual void check_step(int /*lane*/) {}

  // Finishes all work and drops whatever refers to the model's code. Also enters, if it can.
  virtual std::shared_ptr<void> detach() noexcept { return nullptr; }

  Tensor empty(const Shape& sizes, const Shape& strides, DType dtype) {
    return make_tensor(sizes, strides, dtype, place(),
                       [&](size_t bytes) { return scratch(bytes); });
  }
  Tensor empty(const Shape& sizes, DType dtype) {
    return empty(sizes, contiguous_strides(sizes), dtype);
  }
  Tensor clone(const Tensor& tensor, std::optional<DType> dtype = std::nullopt) {
    Tensor result = empty(tensor.sizes, dtype.value_or(tensor.dtype));
    copy(result, tensor);
    return result;
  }

  // The tensor itself if it is already contiguous, of this type and on this device.
  Tensor dense(const Tensor& tensor, std::optional<DType> dtype = std::nullopt) {
    const bool ready = tensor.is_contiguous() && tensor.place == place() &&
                       tensor.dtype == dtype.value_or(tensor.dtype);
    return ready ? tensor : clone(tensor, dtype);
  }

 private:
  // Gives the last mark its time, now or by the end of the call.
  virtual void stamp() = 0;

  std::shared_ptr<Queue> queue_;
};

}  // namespace executorch_aoti
