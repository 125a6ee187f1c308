#pragma once

#include <executorch/extension/memory_allocator/malloc_memory_allocator.h>
#include <executorch/runtime/executor/method.h>
#include <executorch/runtime/executor/program.h>
#include <executorch/runtime/kernel/operator_registry.h>

#include "common/delegate.h"
#include "module/value.h"

namespace executorch_aoti {

// An ExecuTorch method with the memory that it runs in.
//
// All planned memory is host memory, even where the program asks for a GPU's: our delegate stages
// host arguments itself. So the process's one device allocator, which may be another's, is not
// involved, and a method that is never run through ExecuTorch never touches these pages.
class PlannedMethod {
 public:
  PlannedMethod(const executorch::runtime::Program& program, const std::string& name,
                const executorch::runtime::NamedDataMap* data, std::vector<const Delegate*> ours,
                Observer observer);
  PlannedMethod(const PlannedMethod&) = delete;

  // Tensor inputs must be on the host. The others are taken to be their constants.
  std::vector<Value> run(const std::vector<Value>& inputs);

  // An input that is no tensor has one value, for good.
  Value constant_input(size_t index) const;
  bool returns_tensor(size_t index) const { return method_->get_output(index).isTensor(); }
  Value output(size_t index) const;

  const std::vector<Executable*>& executables() const { return observer_.loaded; }

 private:
  template <class Step>
  void observed(const char* action, Step&& step);
  void set_input(size_t index, const Value& value, std::vector<Tensor>& keep_alive);

  std::string name_;
  std::vector<const Delegate*> ours_;
  Observer observer_;
  std::vector<executorch::runtime::Kernel> kernels_;
  std::vector<Memory> buffers_;
  std::vector<executorch::runtime::Span<uint8_t>> spans_;
  executorch::extension::MallocMemoryAllocator method_allocator_;
  executorch::extension::MallocMemoryAllocator temporary_allocator_;
  std::optional<executorch::runtime::HierarchicalAllocator> planned_;
  std::optional<executorch::runtime::MemoryManager> memory_;
  std::optional<executorch::runtime::Method> method_;
};

}  // namespace executorch_aoti
