#pragma once

#include "module/outline.h"
#include "module/planned_method.h"

namespace executorch_aoti {

// One method of a module. It checks the inputs, and takes the shortest way to the model.
class Method {
 public:
  struct Parameter {
    bool is_tensor = false;
    Value fixed;  // What it must be, if it is no tensor.
    InputRule rule;
    Shape planned_sizes;  // The largest that ExecuTorch has memory for.
    std::vector<uint8_t> dimension_order;
  };

  Method(const executorch::runtime::Program& program, const MethodOutline& outline,
         const executorch::runtime::NamedDataMap* data, Observer observer);

  // Outputs are on the GPU if any input is, and the whole method runs there.
  std::vector<Value> run(std::vector<Value> inputs, void* caller_stream, bool queued = false);

  // Whether `queued` has an effect. ExecuTorch itself waits for each partition that it calls.
  bool can_queue() const { return shortcut_.has_value(); }

  void wait();
  void reset();

  std::string_view signature() const { return outline_.signature; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  const std::vector<Executable*>& executables() const;

 private:
  // A method that is one call of our delegate needs none of ExecuTorch's planned copies.
  struct Shortcut {
    std::vector<size_t> input_for_argument;
    std::vector<std::optional<size_t>> result_for_output;  // None for a constant.
  };

  void load();
  std::optional<Shortcut> find_shortcut() const;
  void check(const std::vector<Value>& inputs) const;

  const executorch::runtime::Program& program_;
  const MethodOutline& outline_;
  const executorch::runtime::NamedDataMap* data_;
  Observer observer_;
  std::vector<const Delegate*> ours_;
  std::vector<Parameter> parameters_;
  std::unique_ptr<PlannedMethod> planned_;
  std::optional<Shortcut> shortcut_;
};

}  // namespace executorch_aoti
