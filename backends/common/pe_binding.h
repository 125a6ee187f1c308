#pragma once

#include <string>
#include <vector>

#include "common/platform.h"

namespace executorch_aoti {

// Binds a model DLL's imports from aoti_cuda_shims.dll, before it is loaded.
//
// ExecuTorch's own CUDA delegate has a DLL of that name too, and Windows would take whichever was
// loaded first. So the addresses from `bind` go straight into the image's address table, and the
// library is struck from its imports. Fails, naming them, if any stay unbound.
// Returns the libraries that it still imports.
std::vector<std::string> bind_pe_imports(std::string& image, const SharedLibrary::Binder& bind);

}  // namespace executorch_aoti
