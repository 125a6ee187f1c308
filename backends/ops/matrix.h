#pragma once

#include <algorithm>
#include <optional>

#include "common/device.h"

namespace executorch_aoti::ops {

// The last two dimensions of a tensor, as a BLAS describes them.
struct Matrix {
  Tensor tensor;
  bool transposed;  // Column-major.
  int64_t leading;

  static std::optional<Matrix> row_major(const Tensor& tensor) {
    const int64_t row = tensor.dim() - 2;
    const int64_t columns = std::max<int64_t>(tensor.sizes[row + 1], 1);
    const int64_t leading = tensor.sizes[row] == 1 ? columns : tensor.strides[row];
    if ((columns > 1 && tensor.strides[row + 1] != 1) || leading < columns) return std::nullopt;
    return Matrix{tensor, false, leading};
  }

  // Copies the tensor only if a BLAS cannot read it where it is.
  static Matrix of(Device& device, const Tensor& tensor) {
    if (auto matrix = row_major(tensor)) return *matrix;
    if (auto flipped = row_major(tensor.transpose(tensor.dim() - 2, tensor.dim() - 1))) {
      return {tensor, true, flipped->leading};
    }
    return *row_major(device.clone(tensor));
  }

  int64_t rows() const { return tensor.sizes[tensor.dim() - 2]; }
  int64_t columns() const { return tensor.sizes.back(); }
  int64_t batches() const { return tensor.dim() == 3 ? tensor.sizes[0] : 1; }
  int64_t batch_stride() const { return batches() > 1 ? tensor.strides[0] : 0; }
};

}  // namespace executorch_aoti::ops
