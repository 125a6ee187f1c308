#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDAException.h>
#include <nvrtc.h>
#include <torch/library.h>

namespace {

__global__ void double_each(const float* values, float* results) {
  results[blockIdx.x] = 2 * values[blockIdx.x];
}

at::Tensor twice(const at::Tensor& x) {
  at::Tensor result = at::empty_like(x);
  double_each<<<x.numel(), 1, 0, at::cuda::getCurrentCUDAStream()>>>(
      x.const_data_ptr<float>(), result.mutable_data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return result;
}

int64_t nvrtc_major() {
  int major = 0;
  int minor = 0;
  TORCH_CHECK(nvrtcVersion(&major, &minor) == NVRTC_SUCCESS);
  return major;
}

}  // namespace

TORCH_LIBRARY(extension, library) {
  library.def("twice(Tensor x) -> Tensor", torch::dispatch(c10::kCUDA, twice));
  library.def("nvrtc_major", nvrtc_major);
}
