#include "cuda/kernels/launch.cuh"
#include "cuda/shims/declarations.h"

#define AOTI_ON_DEVICE(name) aoti_torch_cuda_##name
static executorch_aoti::cuda::DeviceLoop device_loop() {
  return {executorch_aoti::device().stream()};
}

#include "ops/fallback_shims.h"
