#pragma once

#include <string>
#include <variant>

#include "common/tensor.h"

namespace executorch_aoti {

// An input or output of a method.
using Value = std::variant<std::monostate, Tensor, bool, int64_t, double, std::string>;

}  // namespace executorch_aoti
