#pragma once

#include "common/tensor.h"

namespace executorch_aoti::cuda::attention {

// Of a tensor of [batch][heads][rows][width].
template <class T>
struct Rows {
  Rows() = default;
  explicit Rows(const Tensor& tensor)
      : data(tensor.data<T>()),
        batch_step(tensor.strides[0]),
        head_step(tensor.strides[1]),
        row_step(tensor.strides[2]) {}

  __device__ T* at(int batch, int head, int row) const {
    return data + batch * batch_step + head * head_step + row * row_step;
  }

  T* data = nullptr;
  int64_t batch_step = 0, head_step = 0, row_step = 0;
};

}  // namespace executorch_aoti::cuda::attention
