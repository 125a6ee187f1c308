// Operators whose kernels users compile. A model imports a name for each, and all are bound to one
// shim, which hands the arguments to the kernel.
#pragma once

#include <map>
#include <vector>

#include "common/platform.h"

namespace executorch_aoti {

inline constexpr char kCustomOperatorShim[] = "aoti_torch_custom_operator";

// By space__name.
using CustomKernels = std::map<std::string, void*>;

// Whether the import is of a custom operator. If so, adds its kernel, from the first of `libraries`
// that has it or else from the process, or fails.
bool find_custom_kernel(const std::string& import, const std::vector<SharedLibrary>& libraries,
                        CustomKernels& kernels);

}  // namespace executorch_aoti
