#pragma once

#include <cstddef>

#include "common/platform.h"

namespace executorch_aoti {

// Rewrites the dynamic symbols of a model's ELF image, before it is loaded.
//
// libtorch and ExecuTorch's own CUDA delegate export the same aoti_torch_* names as we need, and
// whichever is global first would get our handles. So each import that `bind` knows becomes an
// absolute symbol, which the system's loader never looks up. All definitions but the entry points
// become hidden, so that nothing can replace them and dlclose really unloads the model.
void bind_elf_imports(char* image, size_t size, const SharedLibrary::Binder& bind);

}  // namespace executorch_aoti
