#pragma once

#include <executorch_aoti/cuda_platform.h>

#include <map>
#include <optional>

#include "common/compiled_model.h"

namespace executorch_aoti::cuda {

// Runs a model, from a captured graph for input shapes that keep coming back.
//
// Graphs hold addresses: the inputs and the arena must stay where they are until `clear`.
class GraphCache {
 public:
  // The outputs are valid until the next run. `plan` is the engine's, whose address a graph holds
  // too.
  std::vector<Tensor> run(CompiledModel& model, const std::vector<Tensor>& inputs, const void* plan,
                          cudaStream_t stream);

  bool has_graph_for(const std::vector<Tensor>& inputs) const;

  // Drops the graphs, and remembers which shapes were seen.
  void clear() { graphs_.clear(); }

 private:
  struct Captured {
    Graph graph;
    std::vector<Tensor> outputs;
    uint64_t last_used;
  };

  Captured* capture(const Shape& key, CompiledModel& model, const std::vector<Tensor>& inputs,
                    cudaStream_t stream);

  std::map<Shape, Captured> graphs_;
  std::map<Shape, int> plain_runs_;
  uint64_t clock_ = 0;
};

}  // namespace executorch_aoti::cuda
