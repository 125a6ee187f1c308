#include "inference.h"

#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include <stdexcept>
#include <utility>

namespace {

using executorch::aten::ScalarType;

template <class T>
T checked(executorch::runtime::Result<T> result, const std::string& step) {
  if (!result.ok()) {
    throw std::runtime_error("could not " + step + ": " +
                             executorch::runtime::to_string(result.error()));
  }
  return std::move(*result);
}

}  // namespace

std::vector<float> infer(const std::string& program, const std::string& weights,
                         std::vector<float> input) {
  // Linking a backend registered it, so ExecuTorch's own Module is all that is needed.
  executorch::extension::Module module(program, weights);
  const auto method = checked(module.method_meta("forward"), "load " + program);
  const auto wanted = checked(method.input_tensor_meta(0), "describe the input");
  if (wanted.scalar_type() != ScalarType::Float ||
      wanted.nbytes() != input.size() * sizeof(float)) {
    throw std::runtime_error("the input must be " + std::to_string(wanted.nbytes()) +
                             " bytes of float32");
  }

  const auto tensor = executorch::extension::from_blob(
      input.data(), {wanted.sizes().begin(), wanted.sizes().end()});
  const auto output = checked(module.forward(tensor), "run " + program).at(0).toTensor();
  if (output.scalar_type() != ScalarType::Float) {
    throw std::runtime_error("the output is not float32");
  }
  return {output.const_data_ptr<float>(), output.const_data_ptr<float>() + output.numel()};
}
