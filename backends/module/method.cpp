#include "module/method.h"

#include <algorithm>

#include "common/failure.h"
#include "module/backends.h"

namespace executorch_aoti {
namespace {

namespace et = executorch::runtime;

Method::Parameter describe_input(const et::MethodMeta& meta, size_t index, bool is_static) {
  Method::Parameter parameter;
  const auto tag = meta.input_tag(index);
  parameter.is_tensor = tag.ok() && *tag == et::Tag::Tensor;
  if (!parameter.is_tensor) return parameter;
  const auto tensor = meta.input_tensor_meta(index);
  AOTI_CHECK(tensor.ok(), InvalidProgram, "input ", index, " is damaged. Export the program again");
  parameter.rule.dtype = static_cast<DType>(tensor->scalar_type());
  parameter.planned_sizes.assign(tensor->sizes().begin(), tensor->sizes().end());
  for (int64_t size : parameter.planned_sizes) {
    parameter.rule.dimensions.push_back({is_static ? size : 0, size});
  }
  parameter.dimension_order.assign(tensor->dim_order().begin(), tensor->dim_order().end());
  return parameter;
}

bool is_same_constant(const Value& given, const Value& fixed) {
  return std::visit(
      [&](const auto& value) {
        using Type = std::decay_t<decltype(value)>;
        if constexpr (std::is_same_v<Type, Tensor>) {
          return false;
        } else {
          return std::holds_alternative<Type>(given) && std::get<Type>(given) == value;
        }
      },
      fixed);
}

// Where each of `wanted` is among `values`, if all of them are.
std::optional<std::vector<size_t>> positions(const std::vector<int32_t>& wanted,
                                             const std::vector<int32_t>& values) {
  std::vector<size_t> found;
  for (int32_t value : wanted) {
    found.push_back(std::find(values.begin(), values.end(), value) - values.begin());
    if (found.back() == values.size()) return std::nullopt;
  }
  return found;
}

}  // namespace

Method::Method(const et::Program& program, const MethodOutline& outline,
               const et::NamedDataMap* data, Observer observer)
    : program_(program), outline_(outline), data_(data), observer_(std::move(observer)) {
  for (const auto& partition : outline.partitions) {
    if (const auto* ours = require_backend(std::string(partition.backend_id)))
      ours_.push_back(ours);
  }
  if (outline.has_host_operators) require_host_kernels();
  load();
  const auto meta = program.method_meta(std::string(outline.name).c_str());
  for (size_t i = 0; i < outline.inputs.size(); ++i) {
    parameters_.push_back(describe_input(*meta, i, outline.input_is_static[i]));
    if (!parameters_[i].is_tensor) parameters_[i].fixed = planned_->constant_input(i);
  }
  shortcut_ = find_shortcut();
  for (size_t i = 0; shortcut_ && i < shortcut_->input_for_argument.size(); ++i) {
    auto& dimensions = parameters_[shortcut_->input_for_argument[i]].rule.dimensions;
    const InputRule& compiled = executables()[0]->input_rule(i);
    // ExecuTorch bounds a size that has no maximum by the example's, for memory that goes unused.
    if (compiled.dtype) dimensions = compiled.dimensions;
    for (size_t d : compiled.fixed_dimensions) {
      if (d < dimensions.size()) dimensions[d].min = dimensions[d].max;
    }
  }
}

const std::vector<Executable*>& Method::executables() const {
  AOTI_CHECK(planned_, InvalidState, "'", outline_.name, "' failed to reset. Load it again");
  return planned_->executables();
}

void Method::load() {
  planned_.reset();
  planned_ = std::make_unique<PlannedMethod>(program_, std::string(outline_.name), data_, ours_,
                                             observer_);
}

std::optional<Method::Shortcut> Method::find_shortcut() const {
  if (!outline_.sole_call || outline_.partitions.size() != 1 || executables().size() != 1) {
    return std::nullopt;
  }
  const Executable& executable = *executables()[0];
  const auto& arguments = outline_.sole_call->arguments;
  if (arguments.size() != executable.input_count() + executable.output_count()) return std::nullopt;
  const auto split = arguments.begin() + static_cast<ptrdiff_t>(executable.input_count());
  auto inputs = positions({arguments.begin(), split}, outline_.inputs);
  const auto is_tensor = [&](size_t input) { return parameters_[input].is_tensor; };
  if (!inputs || !std::all_of(inputs->begin(), inputs->end(), is_tensor)) return std::nullopt;
  Shortcut shortcut{std::move(*inputs), {}};
  for (int32_t output : outline_.sole_call->results) {
    const auto result = positions({output}, {split, arguments.end()});
    if (!result && planned_->returns_tensor(shortcut.result_for_output.size())) return std::nullopt;
    shortcut.result_for_output.push_back(result ? std::optional(result->front()) : std::nullopt);
  }
  return shortcut;
}

void Method::check(const std::vector<Value>& inputs) const {
  AOTI_CHECK(inputs.size() == parameters_.size(), InvalidArgument, "'", outline_.name, "' takes ",
             parameters_.size(), " inputs, but ", inputs.size(), " were given");
  InputChecker checker;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto* tensor = std::get_if<Tensor>(&inputs[i]);
    AOTI_CHECK(parameters_[i].is_tensor == (tensor != nullptr), InvalidArgument, "input ", i,
               tensor ? " must not be a tensor" : " must be a tensor");
    if (tensor) checker.check(i, parameters_[i].rule, *tensor);
    // ExecuTorch's own check lets a float be off by 1e-4.
    AOTI_CHECK(tensor || is_same_constant(inputs[i], parameters_[i].fixed), InvalidArgument,
               "input ", i, " is not what '", outline_.name,
               "' was exported for: numbers and flags are fixed at export. Make it a tensor");
  }
}

std::vector<Value> Method::run(std::vector<Value> inputs, void* caller_stream, bool queued) {
  check(inputs);
  if (!shortcut_) {
    AOTI_CHECK(planned_, InvalidState, "'", outline_.name, "' failed to reset. Load it again");
    for (size_t i = 0; i < inputs.size(); ++i) {
      auto* tensor = std::get_if<Tensor>(&inputs[i]);
      if (!tensor) continue;
      for (const Delegate* delegate : ours_) *tensor = delegate->download(*tensor, caller_stream);
      AOTI_CHECK(tensor->place == Place::kHost, InvalidArgument, "input ", i,
                 " is on a GPU, but this program was exported for the CPU. Move it to the CPU");
    }
    return planned_->run(inputs);
  }

  Call call;
  call.caller_stream = caller_stream;
  call.queued = queued;
  for (size_t index : shortcut_->input_for_argument) {
    const Tensor& tensor = std::get<Tensor>(inputs[index]);
    call.inputs.push_back(
        {tensor, strides_in_order(tensor.sizes, parameters_[index].dimension_order)});
    if (tensor.place != Place::kHost) call.results_in = tensor.place;
  }
  const std::vector<Tensor> results = executables()[0]->run(call);
  std::vector<Value> outputs;
  for (const auto& index : shortcut_->result_for_output) {
    outputs.push_back(index ? results[*index] : planned_->output(outputs.size()));
  }
  return outputs;
}

void Method::wait() {
  if (!planned_) return;
  for (Executable* executable : executables()) executable->wait();
}

void Method::reset() {
  // ExecuTorch holds the buffers that no one partition owns, and only a new load restores those.
  if (!shortcut_) {
    std::vector<std::shared_ptr<void>> instances;
    if (planned_) {
      for (const Executable* executable : executables())
        instances.push_back(executable->instance());
    }
    load();
  }
  for (Executable* executable : executables()) executable->reset();
}

}  // namespace executorch_aoti
