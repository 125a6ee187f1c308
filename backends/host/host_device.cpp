#include "host/host_device.h"

#include <chrono>
#include <cstring>
#include <utility>

#include "common/compiled_model.h"
#include "common/shim.h"
#include "host/sampling.h"

namespace executorch_aoti {

namespace {

// Less work takes about as long as waking a thread does, and on a busy machine far less.
constexpr size_t kFewestBytesToShare = 256 << 10;
constexpr int64_t kFewestMultiplicationsToShare = 1 << 21;
// OpenMP's threads spin for a while after a loop, and then need no waking.
constexpr auto kSpinning = std::chrono::microseconds(200);
constexpr int64_t kFewestMultiplicationsWhileSpinning = 1 << 17;

// On a busy machine, each of OpenMP's loops can wait a time slice for a thread that has no core.
// After such a stall it rests for many times as long, and only our own threads share work.
constexpr auto kStall = std::chrono::milliseconds(1);
constexpr int kRestForAStall = 300;
constexpr std::chrono::nanoseconds kLongestRest = std::chrono::seconds(5);

}  // namespace

HostDevice& host() { return static_cast<HostDevice&>(device()); }

int HostDevice::threads_for(int64_t multiplications) const {
  return multiplications < kFewestMultiplicationsToShare ? 1 : threads;
}

void HostDevice::share(int64_t count, int64_t multiplications, const Task& task) {
  const int wanted = threads_for(multiplications);
  const bool needs_no_waking =
      multiplications >= kFewestMultiplicationsWhileSpinning && Clock::now() < spinning_until_;
  if (count > 1 && (wanted > 1 || needs_no_waking) && may_use_openmp())
    return share_on_openmp(count, task);
  share_out(count, wanted, task);
}

bool HostDevice::may_use_openmp() const {
  return openmp_ && openmp_->parallel && Clock::now() >= crowded_until_;
}

void HostDevice::share_on_openmp(int64_t count, const Task& task) {
  const auto wasted = share_out(count, threads, task, openmp_->parallel);
  spinning_until_ = Clock::now() + kSpinning;
  if (wasted < kStall) return;
  crowded_until_ = Clock::now() + std::min(kRestForAStall * wasted, kLongestRest);
  openmp_->set_threads(1);
}

// Inductor makes every loop parallel, so a call stays on one thread until it has a large tensor.
Memory HostDevice::scratch(size_t bytes) {
  if (bytes >= kFewestBytesToShare && std::exchange(awaits_a_large_tensor_, false) &&
      may_use_openmp()) {
    openmp_->set_threads(threads);
    share_on_openmp(0, {});  // To see whether its threads have cores.
  }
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
    awaits_a_large_tensor_ = false;
    if (callers) openmp_->set_threads(callers);
  });
  awaits_a_large_tensor_ = true;
  if (callers) openmp_->set_threads(1);
  return run(model, call);
}

void HostDevice::draw_tokens(const Tensor& logits) {
  constexpr int64_t kCostOfALogit = 32;
  if (!step->draws) return;
  share(logits.sizes[0], logits.numel() * kCostOfALogit, [&](int64_t row) {
    draw_token(step->draws[row], logits.data<float>() + row * logits.strides[0],
               static_cast<int>(logits.sizes[1]));
  });
}

std::vector<Tensor> HostDevice::run(CompiledModel& model, const Call& call) {
  if (arena_.outgrown()) arena_.grow();
  try {
    if (step) std::memcpy(step->plan, step->plan_on_host, step->plan_bytes);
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
    if (step) return draw_tokens(step->logits_in(results, inputs[0].sizes[0])), outputs;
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
