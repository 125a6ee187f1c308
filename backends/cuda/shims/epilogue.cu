#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda/kernels/launch.cuh"
#include "cuda/shims/epilogue.h"

namespace executorch_aoti::cuda {
namespace {

template <class T, int kCount>
struct Epilogue {
  using Values = Packet<T, kCount>;
  using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

  Values* out;
  const Values* bias;
  const Values* residual;
  int64_t per_row;
  ops::Activation activation;

  __device__ void operator()(int64_t i) const {
    Values values = out[i];
    const Values biases = bias ? bias[i % per_row] : Values{};
    const Values residuals = residual ? residual[i] : Values{};
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      const Wide sum = Wide(values.values[k]) + Wide(biases.values[k]) + Wide(residuals.values[k]);
      values.values[k] = T(ops::activate(sum, activation));
    }
    out[i] = values;
  }
};

template <class T, int kCount = 16 / sizeof(T)>
void apply(const Tensor& out, const void* bias, const void* residual, ops::Activation activation,
           void* stream) {
  using Values = Packet<T, kCount>;
  if constexpr (kCount > 1) {
    if (out.sizes.back() % kCount) return apply<T, 1>(out, bias, residual, activation, stream);
  }
  DeviceLoop{stream}(out.numel() / kCount,
                     Epilogue<T, kCount>{out.data<Values>(), static_cast<const Values*>(bias),
                                         static_cast<const Values*>(residual),
                                         out.sizes.back() / kCount, activation});
}

}  // namespace

void apply_epilogue(const Tensor& out, const void* bias, const void* residual,
                    ops::Activation activation, void* stream) {
  const auto typed = out.dtype == DType::k_bfloat16  ? &apply<__nv_bfloat16>
                     : out.dtype == DType::k_float16 ? &apply<__half>
                     : out.dtype == DType::k_float32 ? &apply<float>
                                                     : &apply<double>;
  typed(out, bias, residual, activation, stream);
}

}  // namespace executorch_aoti::cuda
