// Many rows wait on arithmetic, so their weights are unpacked a part at a time for cuBLASLt.
#include "cuda/kernels/mma.cuh"
#include "cuda/shims/declarations.h"
#include "cuda/shims/products.h"
#include "cuda/shims/streamed_products.h"
#include "ops/aligned.h"

namespace executorch_aoti::cuda {
namespace {

using ops::QuantizedWeights;

constexpr int64_t kLargestPart = 64 << 20;

template <class T>
struct Unpack {
  QuantizedWeights w;
  int64_t first_column;
  Packet<T, 8>* part;

  __device__ void operator()(int64_t i) const {
    const unsigned per_column = unsigned(w.depth / 8);
    float weights[8];
    w.unpack(first_column + unsigned(i) / per_column, unsigned(i) % per_column * 8, 8, weights);
    Packet<T, 8> packet;
#pragma unroll
    for (int n = 0; n < 8; ++n) packet.values[n] = T(weights[n]);
    part[i] = packet;
  }
};

template <class T>
void multiply_as(const Tensor& out, const Tensor& x, const QuantizedWeights& w) {
  const int64_t rows = x.sizes[0];
  void* stream = device().stream();
  const auto most = static_cast<int64_t>(round_up(kLargestPart / (w.depth * sizeof(T)) + 1, 256));
  for (int64_t first = 0; first < w.columns; first += most) {
    const Tensor part = device().empty({std::min(most, w.columns - first), w.depth}, x.dtype);
    DeviceLoop{stream}(part.numel() / 8, Unpack<T>{w, first, part.data<Packet<T, 8>>()});
    multiply(out.view({rows, part.sizes[0]}, out.strides, first), x, part.transpose(0, 1), nullptr,
             0, 1);
  }
}

}  // namespace
}  // namespace executorch_aoti::cuda

using namespace executorch_aoti;
using namespace executorch_aoti::cuda;

AOTITorchError aoti_torch_cuda_quantized_linear(AtenTensorHandle input, AtenTensorHandle codes,
                                                AtenTensorHandle* scales, AtenTensorHandle* zeros,
                                                AtenTensorHandle* result) {
  return shim([&] {
    const ops::QuantizedLinear given(tensor_of(input), tensor_of(codes), optional_tensor(scales),
                                     optional_tensor(zeros),
                                     [](const Tensor& tensor) { return aligned(tensor); });
    const DType dtype = given.x.dtype;
    Tensor out = device().empty({given.x.sizes[0], given.weights.columns}, dtype);
    const auto typed = dtype == DType::k_bfloat16  ? multiply_as<__nv_bfloat16>
                       : dtype == DType::k_float16 ? multiply_as<__half>
                                                   : multiply_as<float>;
    if (out.numel() > 0 && !multiply_as_streamed(out, given.x, given.weights))
      typed(out, given.x, given.weights);
    *result = new_handle(std::move(out));
  });
}
