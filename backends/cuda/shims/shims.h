#pragma once

#include <executorch_aoti/cuda_platform.h>

#include "common/abi.h"

namespace executorch_aoti::cuda {

#if defined(_WIN32) && defined(aoti_cuda_shims_EXPORTS)
__declspec(dllexport)
#endif
EXECUTORCH_AOTI_API const Abi& cuda_abi();

}  // namespace executorch_aoti::cuda
