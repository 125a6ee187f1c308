#include "cuda/shims/tuning.h"

#include <executorch_aoti/cuda_platform.h>

#include <algorithm>

namespace executorch_aoti::cuda {
namespace {

using namespace std::chrono_literals;

constexpr auto kTimeForAModel = 800ms;
constexpr auto kTimeForAFamily = 12ms;
constexpr int kMostFromAFamily = 10;

// A kernel that is shorter is timed as it will run: many in a graph, with no host between them.
constexpr float kLongMilliseconds = 0.15f;
constexpr int kLaunchesInAGraph = 6;

// An earlier kernel stands unless another is clearly quicker, so noise changes little.
constexpr float kClearGain = 0.97f;

float milliseconds_of(const std::function<void()>& work, cudaStream_t stream) {
  const Event start(cudaEventDefault);
  const Event stop(cudaEventDefault);
  work();  // Keeps the GPU busy while the host queues the rest.
  start.record(stream);
  work();
  stop.record(stream);
  stop.synchronize();
  float milliseconds = 0;
  EXECUTORCH_AOTI_CUDA_CHECK(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()));
  return milliseconds;
}

float time_of(const std::function<void()>& launch) {
  const auto stream = static_cast<cudaStream_t>(device().stream());
  // This also loads the kernel, which a capture must not have to do.
  if (const float plain = milliseconds_of(launch, stream); plain > kLongMilliseconds) {
    return std::min(plain, milliseconds_of(launch, stream));
  }
  const Graph graph(stream, [&] {
    for (int i = 0; i < kLaunchesInAGraph; ++i) launch();
  });
  const auto replay = [&] { graph.launch(stream); };
  return std::min(milliseconds_of(replay, stream), milliseconds_of(replay, stream)) /
         kLaunchesInAGraph;
}

}  // namespace

bool Race::is_allowed() { return context().may_tune && context().tuning_time < kTimeForAModel; }

Race::~Race() {
  if (start_) context().tuning_time += Clock::now() - *start_;
}

bool Race::family_has_had_its_turn() const {
  return runners_ == kMostFromAFamily ||
         (runners_ > 1 && Clock::now() - family_start_ > kTimeForAFamily);
}

bool Race::is_led_by(const std::function<void(void*)>& launch, size_t workspace_bytes) {
  bool leads = false;
  try {
    const Memory workspace = workspace_bytes ? device().allocate(workspace_bytes) : nullptr;
    const float time = time_of([&] { launch(workspace.get()); });
    leads = !best_ || time < *best_ * kClearGain;
    if (leads) best_ = time;
    if (runners_++ == 0) family_start_ = Clock::now();
    if (!start_) start_ = family_start_;
  } catch (const std::exception&) {
    failure_ = std::current_exception();
  }
  return leads;
}

void Race::raise_failure() const {
  if (failure_) std::rethrow_exception(failure_);
}

}  // namespace executorch_aoti::cuda
