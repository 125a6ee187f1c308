#pragma once

#include "common/shim.h"

namespace executorch_aoti {

// Contiguous, of this type, and on a 16-byte boundary. A copy only where the tensor is not.
inline Tensor aligned(const Tensor& tensor, std::optional<DType> dtype = std::nullopt) {
  const Tensor dense = device().dense(tensor, dtype);
  return is_aligned(dense.data(), 16) ? dense : device().clone(dense);
}

// With no data for an optional argument that was left out.
inline Tensor aligned_or_none(const AtenTensorHandle* handle) {
  return optional_tensor(handle) ? aligned(tensor_of(*handle)) : Tensor();
}

}  // namespace executorch_aoti
