// The same memory as another type.
#pragma once

#include "common/failure.h"
#include "common/tensor.h"

namespace executorch_aoti::ops {

// If the types differ in size, the last dimension grows or shrinks to match.
inline Tensor view_dtype(Tensor tensor, DType dtype) {
  const auto before = static_cast<int64_t>(size_of(tensor.dtype));
  const auto after = static_cast<int64_t>(size_of(dtype));
  tensor.dtype = dtype;
  if (before == after) return tensor;
  const auto rescale = [&](int64_t& count) {
    AOTI_CHECK(count * before % after == 0, NotSupported, "a view as ", name_of(dtype),
               " would split an element. Make the tensor contiguous first");
    count = count * before / after;
  };
  rescale(tensor.offset);
  rescale(tensor.sizes.back());
  tensor.strides.back() = 1;
  for (int64_t d = 0; d + 1 < tensor.dim(); ++d) {
    if (tensor.sizes[d] > 1) rescale(tensor.strides[d]);
  }
  return tensor;
}

inline Tensor view_as_real(Tensor tensor) {
  tensor.sizes.push_back(1);
  tensor.strides.push_back(1);
  return view_dtype(tensor, tensor.dtype == DType::k_complex128  ? DType::k_float64
                            : tensor.dtype == DType::k_complex64 ? DType::k_float32
                                                                 : DType::k_float16);
}

inline Tensor view_as_complex(const Tensor& tensor) {
  const DType dtype = tensor.dtype == DType::k_float64   ? DType::k_complex128
                      : tensor.dtype == DType::k_float32 ? DType::k_complex64
                                                         : DType::k_complex32;
  return view_dtype(tensor, dtype).select(tensor.dim() - 1, 0);
}

}  // namespace executorch_aoti::ops
