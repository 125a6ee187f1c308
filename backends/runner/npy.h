// NumPy's .npy files, the runner's inputs and outputs.
#pragma once

#include <filesystem>
#include <string_view>

#include "common/tensor.h"

namespace executorch_aoti {

// `name` is only for messages.
Tensor parse_npy(std::string_view bytes, const std::string& name);
Tensor read_npy(const std::filesystem::path& path);

// NumPy has no bfloat16, so that is written as float32.
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace executorch_aoti
