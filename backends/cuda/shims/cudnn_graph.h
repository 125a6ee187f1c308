// cuDNN's graph interface, as far as our operators need it.
#pragma once

#include <cudnn.h>

#include <mutex>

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
  size_t count;
  bool exact_float32;  // No TF32.
  bool may_compile;    // Run-time compilation takes up to a second for each plan.
};

// The best plans for a graph of operations by cuDNN's own ranking, or none.
std::vector<Plan> make_plans(const std::vector<Descriptor>& operations, const Wanted& wanted);

// Held while making or running plans, since all models on a GPU share one handle.
std::unique_lock<std::mutex> lock();

size_t version();

}  // namespace executorch_aoti::cuda::cudnn
