#pragma once

#include "common/tensor.h"

namespace executorch_aoti::cuda {

// out = alpha * a @ b + beta * addend, for matrices or batches of them. The addend may be null.
void multiply(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor* addend,
              double beta, double alpha);

}  // namespace executorch_aoti::cuda
