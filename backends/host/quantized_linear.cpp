// Each thread unpacks a few columns at a time, which stay in its cache while it multiplies.
#include "host/blas.h"
#include "host/host_device.h"
#include "ops/own_operators.h"
#include "ops/quantized.h"

namespace executorch_aoti {
namespace {

template <class T>
void multiply_as(const Tensor& out, const Tensor& x, const ops::QuantizedWeights& w) {
  // OpenBLAS copies x for every part, so many rows get wider parts.
  const int64_t rows = x.sizes[0], width = rows < 16 ? 16 : 256,
                parts = (w.columns - 1) / width + 1;
  const int64_t work = cost_of(rows, w.columns, w.depth);
  const int64_t tasks = std::min<int64_t>(host().threads_for(work), parts);
  const Tensor room = device().empty({tasks, width, w.depth}, x.dtype);
  host().share(tasks, work, [&](int64_t task) {
    T* weights = room.data<T>() + task * room.strides[0];
    for (int64_t part = parts * task / tasks; part < parts * (task + 1) / tasks; ++part) {
      const int64_t first = part * width, columns = std::min(width, w.columns - first);
      for (int64_t column = 0; column < columns; ++column) {
        for (int k = 0; k < w.depth; k += w.group_size)
          w.unpack(first + column, k, w.group_size, weights + column * w.depth + k);
      }
      multiply_block<T>({out.data<T>() + first, w.columns}, {x.data<T>(), w.depth},
                        {weights, w.depth, true}, rows, columns, w.depth, 0, 1);
    }
  });
}

}  // namespace
}  // namespace executorch_aoti

using namespace executorch_aoti;

extern "C" {

AOTI_DECLARE_OWN_OPERATORS(cpu)

AOTITorchError aoti_torch_cpu_quantized_linear(AtenTensorHandle input, AtenTensorHandle codes,
                                               AtenTensorHandle* scales, AtenTensorHandle* zeros,
                                               AtenTensorHandle* result) {
  return shim([&] {
    const ops::QuantizedLinear given(tensor_of(input), tensor_of(codes), optional_tensor(scales),
                                     optional_tensor(zeros),
                                     [](const Tensor& tensor) { return device().dense(tensor); });
    const Tensor x = device().dense(given.x, blas_dtype(given.x.dtype));
    const Tensor out = device().empty({x.sizes[0], given.weights.columns}, x.dtype);
    if (out.numel() > 0)
      (x.dtype == DType::k_float32 ? multiply_as<float> : multiply_as<double>)(out, x,
                                                                               given.weights);
    *result = new_handle(device().dense(out, given.x.dtype));
  });
}

}  // extern "C"
