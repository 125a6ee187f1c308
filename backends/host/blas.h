#pragma once

#include "common/tensor.h"

namespace executorch_aoti {

// What OpenBLAS computes a type in: half precision goes through float32.
DType blas_dtype(DType dtype);

// out = alpha * a @ b + beta * addend, for matrices or batches of them. The addend may be null.
void multiply(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor* addend,
              double beta, double alpha);

}  // namespace executorch_aoti
