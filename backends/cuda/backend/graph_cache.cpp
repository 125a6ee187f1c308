#include "cuda/backend/graph_cache.h"

#include <executorch/runtime/platform/log.h>

#include <algorithm>

namespace executorch_aoti::cuda {
namespace {

constexpr size_t kMaxGraphs = 64;
constexpr size_t kMaxShapesCounted = 4096;

// One plain run loads the kernels, makes the plans and shows whether capture is safe. Displacing
// another graph takes more, so that too many shapes do not capture on every call.
constexpr int kRunsBeforeCapture = 1;
constexpr int kRunsBeforeDisplacing = 16;
constexpr int kRunsBeforeRetrying = 1024;

Shape key_for(const std::vector<Tensor>& inputs, const void* plan = nullptr) {
  Shape key{reinterpret_cast<intptr_t>(plan)};
  for (const Tensor& input : inputs) key.insert(key.end(), input.sizes.begin(), input.sizes.end());
  return key;
}

}  // namespace

std::vector<Tensor> GraphCache::run(CompiledModel& model, const std::vector<Tensor>& inputs,
                                    const void* plan, cudaStream_t stream) {
  if (model.uses_host()) return model.run(inputs);
  const Shape key = key_for(inputs, plan);
  const auto found = graphs_.find(key);
  Captured* captured =
      found == graphs_.end() ? capture(key, model, inputs, stream) : &found->second;
  if (!captured) {
    std::vector<Tensor> outputs = model.run(inputs);
    if (plain_runs_.size() >= kMaxShapesCounted) plain_runs_.clear();
    ++plain_runs_[key];
    return outputs;
  }
  captured->last_used = ++clock_;
  captured->graph.launch(stream);
  return captured->outputs;
}

bool GraphCache::has_graph_for(const std::vector<Tensor>& inputs) const {
  return graphs_.count(key_for(inputs)) > 0;
}

GraphCache::Captured* GraphCache::capture(const Shape& key, CompiledModel& model,
                                          const std::vector<Tensor>& inputs, cudaStream_t stream) {
  const bool full = graphs_.size() >= kMaxGraphs;
  const auto runs = plain_runs_.find(key);
  if (runs == plain_runs_.end() ||
      runs->second < (full ? kRunsBeforeDisplacing : kRunsBeforeCapture)) {
    return nullptr;
  }
  if (full) {
    const auto oldest = std::min_element(graphs_.begin(), graphs_.end(), [](auto& a, auto& b) {
      return a.second.last_used < b.second.last_used;
    });
    if (auto count = plain_runs_.find(oldest->first); count != plain_runs_.end()) count->second = 0;
    graphs_.erase(oldest);
  }
  try {
    std::vector<Tensor> outputs;
    Graph graph(stream, [&] { outputs = model.run(inputs); });
    // The graphs share the arena: only one runs at a time, and its outputs are copied out first.
    for (Tensor& output : outputs) output.storage = Memory(Memory(), output.storage.get());
    return &graphs_.emplace(key, Captured{std::move(graph), std::move(outputs), 0}).first->second;
  } catch (const std::exception& error) {
    // Nothing ran, so a plain run is still right.
    ET_LOG(Info, "running without a CUDA graph: %s", error.what());
    runs->second = -kRunsBeforeRetrying;
    return nullptr;
  }
}

}  // namespace executorch_aoti::cuda
