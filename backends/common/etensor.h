// Between ExecuTorch's tensors and ours.
#pragma once

#include <executorch/runtime/core/exec_aten/util/tensor_util.h>

#include "common/failure.h"
#include "common/tensor.h"

namespace executorch_aoti {

inline Tensor borrow(const executorch::aten::Tensor& tensor, Place place) {
  Shape sizes(tensor.sizes().begin(), tensor.sizes().end());
  Shape strides = strides_in_order(sizes, {tensor.dim_order().begin(), tensor.dim_order().end()});
  AOTI_CHECK(tensor.const_data_ptr() || tensor.numel() == 0, InvalidState,
             "a tensor has no memory. Set it, or export with memory planning for it");
  return Tensor::borrow(tensor.mutable_data_ptr(), std::move(sizes), std::move(strides),
                        static_cast<DType>(tensor.scalar_type()), place);
}

// With dynamic shapes, an output arrives at its upper bound.
inline void resize(executorch::aten::Tensor& tensor, const Shape& sizes) {
  const std::vector<executorch::aten::SizesType> narrow(sizes.begin(), sizes.end());
  const auto status = executorch::runtime::resize_tensor(
      tensor,
      executorch::aten::ArrayRef<executorch::aten::SizesType>(narrow.data(), narrow.size()));
  AOTI_CHECK(status == ErrorCode::Ok, InvalidArgument, "a result of the shape ", to_string(sizes),
             " is outside the range that the program was exported for");
}

}  // namespace executorch_aoti
