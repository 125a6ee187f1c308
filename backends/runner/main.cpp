#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>

#include "common/failure.h"
#include "module/module.h"
#include "runner/npy.h"
#include "runner/options.h"

namespace executorch_aoti {
namespace {

Tensor converted(const Tensor& tensor, const Shape& sizes, DType dtype) {
  Tensor result = host_tensor(sizes, dtype);
  copy_on_host(result, tensor);
  return result;
}

std::vector<Value> make_inputs(const Options& options,
                               const std::vector<Method::Parameter>& parameters) {
  std::vector<Value> inputs;
  for (const auto& path : options.inputs) {
    Tensor tensor = read_npy(path);
    const auto wanted =
        inputs.size() < parameters.size() ? parameters[inputs.size()].rule.dtype : std::nullopt;
    if (wanted && is_half(*wanted) && tensor.dtype == DType::k_float32) {
      tensor = converted(tensor, tensor.sizes, *wanted);
    }
    inputs.emplace_back(std::move(tensor));
  }
  if (!inputs.empty()) return inputs;
  for (const auto& parameter : parameters) {
    AOTI_CHECK(parameter.is_tensor, NotSupported, "the runner passes only tensors, and input ",
               inputs.size(), " is not one. Call this method from Python");
    int64_t one = 1;
    inputs.emplace_back(converted(Tensor::borrow(&one, {}, {}, DType::k_int64, Place::kHost),
                                  parameter.planned_sizes, *parameter.rule.dtype));
  }
  return inputs;
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  AOTI_CHECK(actual.sizes == expected.sizes, InvalidArgument, "an output has the shape ",
             to_string(actual.sizes), ", but ", to_string(expected.sizes), " was expected");
  const Tensor got = converted(actual, actual.sizes, DType::k_float64);
  const Tensor wanted = converted(expected, expected.sizes, DType::k_float64);
  double difference = 0;
  double norm = 0;
  for (int64_t i = 0, end = got.numel(); i < end; ++i) {
    difference += std::pow(got.data<double>()[i] - wanted.data<double>()[i], 2);
    norm += std::pow(wanted.data<double>()[i], 2);
  }
  return std::sqrt(norm > 0 ? difference / norm : difference);
}

// Returns whether the output is as expected.
bool report(const Options& options, size_t index, const Value& output) {
  const auto* tensor = std::get_if<Tensor>(&output);
  const bool compared = index < options.expected.size();
  std::cout << "output " << index << ": ";
  if (!tensor) {
    std::visit(
        [](const auto& value) {
          using Type = std::decay_t<decltype(value)>;
          if constexpr (std::is_arithmetic_v<Type> || std::is_same_v<Type, std::string>)
            std::cout << value;
        },
        output);
    std::cout << " (not a tensor)\n";
    return !compared;
  }
  std::cout << name_of(tensor->dtype) << to_string(tensor->sizes);
  if (options.output_folder) {
    std::filesystem::create_directories(*options.output_folder);
    write_npy(*options.output_folder / concat("output_", index, ".npy"), *tensor);
  }
  const double error = compared ? relative_error(*tensor, read_npy(options.expected[index])) : 0;
  std::cout << (compared ? concat(", error ", error) : "") << '\n';
  return error <= options.tolerance;
}

void run(const Options& options) {
  Module module(options.program, options.data, options.gpu, options.libraries);
  const auto names = module.method_names();
  const bool has_forward = names.empty() || std::count(names.begin(), names.end(), "forward");
  const std::string method = options.method.value_or(has_forward ? "forward" : names[0]);
  const std::vector<Value> inputs = make_inputs(options, module.parameters(method));

  // A model with state gives other outputs later, so the first call's are the ones compared.
  const std::vector<Value> outputs = module.run(method, inputs);
  std::vector<double> times;
  for (int i = 1; i < options.repeat; ++i) {
    const auto start = std::chrono::steady_clock::now();
    module.run(method, inputs);
    times.push_back(
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
            .count());
  }

  for (const std::string& backend : module.backends()) std::cout << "backend: " << backend << '\n';
  AOTI_CHECK(options.expected.size() <= outputs.size(), InvalidArgument, options.expected.size(),
             " outputs were expected, but '", method, "' has ", outputs.size());
  bool as_expected = true;
  for (size_t i = 0; i < outputs.size(); ++i) as_expected &= report(options, i, outputs[i]);
  if (!times.empty()) {
    std::sort(times.begin(), times.end());
    std::cout << "median time: " << times[times.size() / 2] << " us\n";
  }
  AOTI_CHECK(as_expected, InvalidArgument,
             "the outputs differ from the expected ones by more than ", options.tolerance);
}

}  // namespace
}  // namespace executorch_aoti

int main(int count, char** arguments) {
  using namespace executorch_aoti;
  try {
    const Options options = parse_options({arguments + 1, arguments + count});
    if (options.help) {
      std::cout << kUsage;
    } else {
      run(options);
    }
    return 0;
  } catch (const UsageError& error) {
    std::cerr << "error: " << error.what() << "\n\n" << kUsage;
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
