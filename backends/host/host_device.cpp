#include "host/host_device.h"

#include <chrono>
#include <cstring>

#include "common/compiled_model.h"
#include "common/shim.h"

namespace executorch_aoti {

namespace {

// Less work takes about as long as waking a thread does, and on a busy machine far less.
constexpr size_t kFewestBytesToShare = 256 << 10;
constexpr int64_t kFewestMultiplicationsToShare = 1 << 22;

}  // namespace

HostDevice& host() { return static_cast<HostDevice&>(device()); }

int HostDevice::threads_for(int64_t multiplications) const {
  return multiplications < kFewestMultiplicationsToShare ? 1 : threads;
}

void HostDevice::share(int64_t count, int64_t multiplications, const Task& task) const {
  share_out(count, threads_for(multiplications), task, openmp_ ? openmp_->parallel : nullptr);
}

// Inductor makes every loop parallel, so a call stays on one thread until it has a large tensor.
Memory HostDevice::scratch(size_t bytes) {
  if (bytes >= kFewestBytesToShare && is_calling_ && openmp_->set_threads)
    openmp_->set_threads(threads);
  return arena_.take(bytes);
}

void HostDevice::stamp() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  timeline->back().nanoseconds = std::chrono::nanoseconds(now).count();
}

void HostDevice::fill_zero(void* data, size_t bytes) {
  if (bytes) std::memset(data, 0, bytes);
}

std::vector<Tensor> HostDevice::call(CompiledModel& model, const Call& call) {
  if (!openmp_) {
    openmp_ = {reinterpret_cast<int (*)()>(model.find("omp_get_max_threads")),
               reinterpret_cast<void (*)(int)>(model.find("omp_set_num_threads")),
               reinterpret_cast<OpenMpParallel>(model.find("GOMP_parallel"))};
  }
  // The count belongs to the caller's thread, and torch may be using it too.
  const int callers = openmp_->set_threads ? openmp_->get_threads() : 0;
  const std::shared_ptr<void> calling(nullptr, [&](void*) {
    is_calling_ = false;
    if (callers) openmp_->set_threads(callers);
  });
  is_calling_ = true;
  if (callers) openmp_->set_threads(1);
  return run(model, call);
}

std::vector<Tensor> HostDevice::run(CompiledModel& model, const Call& call) {
  if (arena_.outgrown()) arena_.grow();
  try {
    // Always a copy: it is aligned, the model may reuse it, and no planned output overlaps it.
    std::vector<Tensor> inputs;
    mark(kCopyInputs);
    for (const auto& [tensor, strides] : call.inputs) {
      AOTI_CHECK(tensor.place == Place::kHost, InvalidArgument, "input ", inputs.size(),
                 " is on a GPU, but this program was exported for the CPU. Move it to the CPU");
      copy(inputs.emplace_back(empty(tensor.sizes, strides, tensor.dtype)), tensor);
    }
    std::vector<Tensor> outputs;
    const std::vector<Tensor> results = model.run(inputs);
    mark(kCopyOutputs);
    for (const Tensor& result : results) {
      outputs.push_back(call.destination ? call.destination(outputs.size(), result)
                                         : host_tensor(result.sizes, result.dtype));
      copy(outputs.back(), result);
    }
    mark("");
    return outputs;
  } catch (...) {
    arena_.forget_need();
    throw;
  }
}

}  // namespace executorch_aoti
