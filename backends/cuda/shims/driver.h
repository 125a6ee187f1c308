#pragma once

#include <string>

namespace executorch_aoti::cuda {

// What to bind a model's import to, if it is a function of CUDA's runtime or driver, else null.
void* find_cuda_function(const std::string& name);

}  // namespace executorch_aoti::cuda
