// cuDNN's graph interface, as far as our operators need it.
#pragma once

#include <cudnn.h>

#include <mutex>

#include "cuda/shims/tuning.h"
#include "cuda/shims/vendor.h"

namespace executorch_aoti::cuda::cudnn {

// One of cuDNN's descriptors. It keeps alive those that it was given.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                  const void* values);
  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return set(name, type, 1, &value);
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Shape& values);
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& parts);
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& part);

  void keep(const Descriptor& other) { parts_.push_back(other); }

  Descriptor& finalize();
  bool try_finalize();

  // Returns how many values there are. With a capacity of zero, that is all it does.
  int64_t get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t capacity,
              void* values) const;

  cudnnBackendDescriptor_t raw() const { return static_cast<cudnnBackendDescriptor_t>(raw_.get()); }

 private:
  std::vector<Descriptor> parts_;
  std::shared_ptr<void> raw_;
};

cudnnDataType_t data_type(DType dtype);

// Where a tensor is: in device memory, only between two fused steps, or a scalar on the host.
enum class Storage { kDevice, kVirtual, kHostValue };

// `id` is the tensor's position in the list of addresses that a plan is run with.
Descriptor tensor(int64_t id, const Tensor& layout, Storage storage = Storage::kDevice);

// One step on each element: result = mode(operands...). `axis` is for counting along one.
Descriptor pointwise(cudnnPointwiseMode_t mode, const std::vector<Descriptor>& operands,
                     const Descriptor& result, DType math = DType::k_float32,
                     std::optional<int64_t> axis = std::nullopt);

class Plan {
 public:
  Plan(Descriptor plan, size_t workspace_bytes)
      : plan_(std::move(plan)), workspace_bytes_(workspace_bytes) {}

  size_t workspace_bytes() const { return workspace_bytes_; }

  // Addresses that are null are left out.
  void run(const std::vector<void*>& addresses, void* workspace) const;

 private:
  Descriptor plan_;
  size_t workspace_bytes_;
};

struct Wanted {
  bool exact_float32;  // No TF32.
  bool may_compile;    // Run-time compilation takes up to a second for each plan.
};

// Ways to plan a graph of operations, best first by cuDNN's own ranking. Any may give nothing.
using Planner = std::function<std::optional<Plan>()>;
std::vector<Planner> planners(const std::vector<Descriptor>& operations, const Wanted& wanted);

// The same as a family. `launch(plan, problem, workspace)` runs a plan.
template <class Problem, class Launch>
std::vector<Candidate<Problem>> candidates(const std::vector<Descriptor>& operations,
                                           const Wanted& wanted, Launch launch) {
  std::vector<Candidate<Problem>> found;
  for (const Planner& planner : planners(operations, wanted)) {
    found.push_back([=]() -> std::optional<Kernel<Problem>> {
      const auto plan = planner();
      if (!plan) return std::nullopt;
      return Kernel<Problem>{
          [=](const Problem& problem, void* workspace) { launch(*plan, problem, workspace); },
          plan->workspace_bytes()};
    });
  }
  return found;
}

// Held while making or running plans, since all models on a GPU share one handle.
std::unique_lock<std::mutex> lock();

size_t version();

}  // namespace executorch_aoti::cuda::cudnn
