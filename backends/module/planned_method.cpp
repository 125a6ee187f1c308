#include "module/planned_method.h"

#include <executorch/runtime/kernel/kernel_runtime_context.h>
#include <executorch/runtime/kernel/operator_registry.h>

#include <cstdlib>

#include "common/etensor.h"

namespace executorch_aoti {
namespace {

namespace et = executorch::runtime;

// Stands in for ExecuTorch's copies to and from the device, since both sides are host memory.
void copy_kernel(et::KernelRuntimeContext& context, et::Span<et::EValue*> arguments) {
  try {
    const Tensor from = borrow(arguments[0]->toTensor(), Place::kHost);
    resize(arguments[1]->toTensor(), from.sizes);
    copy_on_host(borrow(arguments[1]->toTensor(), Place::kHost), from);
  } catch (const Failure& failure) {
    context.fail(failure.code());
  }
}

// The registered ones too, since ExecuTorch logs an error for each operator that this list lacks.
std::vector<et::Kernel> kernels_with_our_copies() {
  std::vector<et::Kernel> kernels{et::Kernel("et_copy::_h2d_copy.out", copy_kernel),
                                  et::Kernel("et_copy::_d2h_copy.out", copy_kernel)};
  for (const et::Kernel& kernel : et::get_registered_kernels()) {
    if (std::string_view(kernel.name_).rfind("et_copy::", 0) != 0) kernels.push_back(kernel);
  }
  return kernels;
}

// Zeroed, since ExecuTorch keeps buffers with state here and gives them no first value.
Memory allocate_planned(size_t bytes) {
  Memory memory(std::calloc(bytes + 1, 1), std::free);
  AOTI_CHECK(memory, MemoryAllocationFailed, "out of host memory: the method plans ", bytes,
             " bytes. Export it with smaller upper bounds for its dynamic shapes");
  return memory;
}

// Deprecated, but MethodMeta does not tell a constant's value.
const et::EValue& input_of(const et::Method& method, size_t index) {
#ifdef _MSC_VER
#pragma warning(suppress : 4996)
  return method.get_input(index);
#else
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  return method.get_input(index);
#pragma GCC diagnostic pop
#endif
}

Value to_value(const et::EValue& value) {
  if (value.isNone()) return {};
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return value.toDouble();
  if (value.isString()) return std::string(value.toString().data(), value.toString().size());
  AOTI_CHECK(value.isTensor(), NotSupported, "the method returns a list, which is not supported");
  const Tensor planned = borrow(value.toTensor(), Place::kHost);
  Tensor result = host_tensor(planned.sizes, planned.dtype);
  copy_on_host(result, planned);
  return result;
}

}  // namespace

template <class Step>
void PlannedMethod::observed(const char* action, Step&& step) {
  for (const Delegate* delegate : ours_) delegate->observe(&observer_);
  const ErrorCode status = step();
  for (const Delegate* delegate : ours_) delegate->observe(nullptr);
  if (observer_.failure) std::rethrow_exception(std::exchange(observer_.failure, nullptr));
  if (status != ErrorCode::Ok) {
    throw Failure(status, concat("ExecuTorch could not ", action, " '", name_, "' (",
                                 et::to_string(status), "). Its log, on stderr, has the cause"));
  }
}

PlannedMethod::PlannedMethod(const et::Program& program, const std::string& name,
                             const et::NamedDataMap* data, std::vector<const Delegate*> ours,
                             Observer observer)
    : name_(name),
      ours_(std::move(ours)),
      observer_(std::move(observer)),
      kernels_(kernels_with_our_copies()) {
  const auto meta = program.method_meta(name.c_str());
  AOTI_CHECK(meta.ok(), InvalidProgram, "method '", name, "' is damaged. Export it again");
  for (size_t i = 0; i < meta->num_memory_planned_buffers(); ++i) {
    const auto size = meta->memory_planned_buffer_size(i);
    AOTI_CHECK(size.ok() && *size >= 0, InvalidProgram, "the memory plan of '", name,
               "' is damaged. Export it again");
    const auto bytes = static_cast<size_t>(*size);
    spans_.emplace_back(static_cast<uint8_t*>(buffers_.emplace_back(allocate_planned(bytes)).get()),
                        bytes);
  }
  planned_.emplace(et::Span<et::Span<uint8_t>>(spans_.data(), spans_.size()));
  memory_.emplace(&method_allocator_, &*planned_, &temporary_allocator_);
  observed("load", [&] {
    auto method = program.load_method(name.c_str(), &*memory_, nullptr, data, nullptr,
                                      {kernels_.data(), kernels_.size()});
    if (method.ok()) method_.emplace(std::move(*method));
    return method.error();
  });
}

Value PlannedMethod::constant_input(size_t index) const {
  return to_value(input_of(*method_, index));
}

Value PlannedMethod::output(size_t index) const { return to_value(method_->get_output(index)); }

void PlannedMethod::set_input(size_t index, const Value& value, std::vector<Tensor>& keep_alive) {
  const auto set = [&](const et::EValue& input) {
    AOTI_CHECK(method_->set_input(input, index) == ErrorCode::Ok, InvalidArgument, "input ", index,
               " is not what '", name_, "' was exported for");
  };
  const auto* given = std::get_if<Tensor>(&value);
  if (!given) return set(input_of(*method_, index));

  const auto meta = method_->method_meta().input_tensor_meta(index);
  std::vector<uint8_t> order(meta->dim_order().begin(), meta->dim_order().end());
  const Tensor& dense =
      keep_alive.emplace_back(make_tensor(given->sizes, strides_in_order(given->sizes, order),
                                          given->dtype, Place::kHost, allocate_host));
  copy_on_host(dense, *given);
  std::vector<executorch::aten::SizesType> sizes(dense.sizes.begin(), dense.sizes.end());
  std::vector<executorch::aten::StridesType> strides(dense.strides.begin(), dense.strides.end());
  executorch::aten::TensorImpl impl(meta->scalar_type(), dense.dim(), sizes.data(), dense.data(),
                                    order.data(), strides.data());
  set(executorch::aten::Tensor(&impl));
}

std::vector<Value> PlannedMethod::run(const std::vector<Value>& inputs) {
  std::vector<Tensor> keep_alive;
  for (size_t i = 0; i < inputs.size(); ++i) set_input(i, inputs[i], keep_alive);
  const auto meta = method_->method_meta();
  for (size_t i = 0; i < meta.num_outputs(); ++i) {
    if (!method_->get_output(i).isTensor()) continue;
    const auto output = meta.output_tensor_meta(i);
    if (!output.ok() || output->is_memory_planned()) continue;
    const Tensor& memory = keep_alive.emplace_back(
        host_tensor({static_cast<int64_t>(output->nbytes())}, DType::k_uint8));
    AOTI_CHECK(method_->set_output_data_ptr(memory.data(), memory.nbytes(), i) == ErrorCode::Ok,
               InvalidState, "ExecuTorch refused memory for output ", i, " of '", name_, "'");
  }
  observed("run", [&] { return method_->execute(); });
  std::vector<Value> outputs;
  for (size_t i = 0; i < meta.num_outputs(); ++i) outputs.push_back(output(i));
  return outputs;
}

}  // namespace executorch_aoti
