// cuBLASLt and cuDNN are large, so each is loaded only for a model that calls it.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <stdexcept>

#include "common/platform.h"
#include "common/shim.h"

namespace executorch_aoti::cuda {

// Loads an NVIDIA library by its name and major version. `wheel` is what to install if that fails.
SharedLibrary open_vendor_library(const std::string& name, int major, const std::string& wheel);

template <class Function>
Function* required_function(const SharedLibrary& library, const char* name) {
  void* address = library.find(name);
  if (!address) throw std::runtime_error(std::string(name) + " is missing: its library is too old");
  return reinterpret_cast<Function*>(address);
}

// In a struct with a `library` member, declares a function of that library.
#define AOTI_VENDOR_FUNCTION(name) \
  decltype(&::name) name = required_function<decltype(::name)>(library, #name);

// Each fails, naming the fix, if the library cannot be loaded.
void require_cublas();
void require_cudnn();

// For a vendor's failure that names no cause. Fails as out of memory if the GPU is all but full.
void blame_a_full_gpu(const char* call);

// Times `launch(i)` for each candidate, as it would run inside a graph, and returns the quickest.
// A candidate that throws is passed over, unless all do. Each must be safe to run again and again.
size_t fastest(size_t count, const std::function<void(size_t)>& launch);

// The same, for candidates that need a workspace.
template <class Candidate, class Bytes, class Launch>
Candidate fastest_of(const std::vector<Candidate>& candidates, Bytes workspace_bytes,
                     Launch launch) {
  size_t largest = 0;
  for (const Candidate& each : candidates) {
    largest = std::max(largest, std::invoke(workspace_bytes, each));
  }
  const Memory workspace = candidates.size() > 1 ? device().allocate(largest) : nullptr;
  return candidates[fastest(candidates.size(),
                            [&](size_t i) { launch(candidates[i], workspace.get()); })];
}

// Plans by the description of their problem. A captured graph does not need its plans to live.
template <class Plan>
class PlanCache {
 public:
  template <class Make>
  Plan& get(const Shape& key, Make&& make) {
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    if (plans_.size() >= kMaxPlans) plans_.clear();
    return plans_.emplace(key, make()).first->second;
  }

 private:
  static constexpr size_t kMaxPlans = 16384;

  std::map<Shape, Plan> plans_;
};

}  // namespace executorch_aoti::cuda
