// Choosing among an operator's kernels, by timing them during a model's first run.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <optional>

#include "common/shim.h"
#include "cuda/shims/tuning_cache.h"

namespace executorch_aoti::cuda {

// It must be safe to launch again and again.
template <class Problem>
struct Kernel {
  std::function<void(const Problem&, void* workspace)> launch;
  size_t workspace_bytes = 0;

  void run(const Problem& problem) const {
    launch(problem, device().scratch(workspace_bytes).get());
  }
};

// A vendor takes up to a second to list or to make kernels, so each is done only when needed.
// A family lists its likeliest first, and a candidate may turn out not to exist.
template <class Problem>
using Candidate = std::function<std::optional<Kernel<Problem>>()>;
template <class Problem>
using Family = std::function<std::vector<Candidate<Problem>>()>;

// The timing of one problem's kernels, which it charges to the model's allowance.
class Race {
 public:
  static bool is_allowed();

  Race() = default;
  Race(const Race&) = delete;
  ~Race();

  void start_family() { runners_ = 0; }
  bool family_has_had_its_turn() const;

  // Whether it is the quickest so far. One that fails is passed over, and its failure kept.
  bool is_led_by(const std::function<void(void* workspace)>& launch, size_t workspace_bytes);
  void raise_failure() const;

 private:
  using Clock = std::chrono::steady_clock;

  std::optional<Clock::time_point> start_;  // After the first kernel, which any choice needs.
  Clock::time_point family_start_;
  int runners_ = 0;
  std::optional<float> best_;
  std::exception_ptr failure_;
};

// The kernel that won before, or wins now, or with no time left the first. `key` describes the
// problem, and the versions of the libraries that take part.
template <class Problem>
std::optional<Kernel<Problem>> choose(const Problem& problem, const Shape& key,
                                      const std::vector<Family<Problem>>& families) {
  if (const auto known = recall(key); known && known->family < families.size()) {
    const auto candidates = families[known->family]();
    if (known->rank < candidates.size()) {
      if (auto kernel = candidates[known->rank]()) return kernel;
    }
  }
  const bool is_timed = Race::is_allowed();
  Race race;
  std::optional<Kernel<Problem>> best;
  Choice choice{};
  for (size_t family = 0; family < families.size(); ++family) {
    const auto candidates = families[family]();
    race.start_family();
    for (size_t rank = 0; rank < candidates.size() && !race.family_has_had_its_turn(); ++rank) {
      const auto kernel = candidates[rank]();
      if (!kernel) continue;
      if (!is_timed) return kernel;
      const auto launch = [&](void* workspace) { kernel->launch(problem, workspace); };
      if (race.is_led_by(launch, kernel->workspace_bytes)) best = kernel, choice = {family, rank};
    }
  }
  best ? remember(key, choice) : race.raise_failure();
  return best;
}

// Kernels by the description of their problem. A captured graph does not need them to live.
template <class Problem>
class ChosenKernels {
 public:
  template <class Choose>
  const Kernel<Problem>& get(const Shape& problem, Choose&& choose) {
    const std::pair key(device().index(), problem);
    if (const auto found = kernels_.find(key); found != kernels_.end()) return found->second;
    if (kernels_.size() >= kMost) kernels_.clear();
    return kernels_.emplace(key, choose()).first->second;
  }

 private:
  static constexpr size_t kMost = 16384;

  std::map<std::pair<int, Shape>, Kernel<Problem>> kernels_;
};

}  // namespace executorch_aoti::cuda
