#pragma once

#include "common/compiled_model.h"
#include "common/instance.h"

namespace executorch_aoti {

// A delegate handle: one partition of one method, ready to run. Any thread may call it.
class Executable {
 public:
  Executable(std::unique_ptr<Device> device, const Abi& abi, std::string_view payload,
             const std::string& method_name, const NamedData& data,
             const std::vector<SharedLibrary>& kernel_libraries);
  Executable(const Executable&) = delete;

  // Virtual, so that a module, in another library, can call these without exported symbols.
  virtual ~Executable();
  virtual std::vector<Tensor> run(const Call& call);
  virtual void wait();  // Also raises a fault that a queued call has left.
  virtual void await_step(int lane);
  virtual void upload(void* to, const void* from, size_t bytes);  // After the calls so far.
  virtual void reset();
  virtual void seed(uint64_t seed);

  // Keeps the program's weights and queue alive, so that this handle can be loaded anew.
  std::shared_ptr<void> instance() const { return instance_; }

  Device& device() const { return *device_; }
  size_t input_count() const { return model_->input_count(); }
  const InputRule& input_rule(size_t index) const { return input_rules_[index]; }
  size_t output_count() const { return model_->output_count(); }

 private:
  void bind_weights(std::vector<WeightEntry> entries, bool stock, const NamedData& data);

  std::unique_ptr<Device> device_;
  std::shared_ptr<Instance> instance_;
  std::shared_ptr<void> membership_;  // Gives up this handle's name in the instance.
  std::unique_ptr<CompiledModel> model_;
  std::vector<InputRule> input_rules_;
  std::vector<ShapeCondition> conditions_;
};

}  // namespace executorch_aoti
