// Backends and kernels are loaded when a program needs them, so a deployment ships only those.
#pragma once

#include <string>

#include "common/delegate.h"

namespace executorch_aoti {

// Our delegate for a backend id, or null if the id is another backend's. Fails if nothing serves
// it.
const Delegate* require_backend(const std::string& id);

// ExecuTorch's CPU kernels, for operators that no backend took.
void require_host_kernels();

}  // namespace executorch_aoti
