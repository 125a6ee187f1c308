#include "host/blas.h"

#include <cblas.h>

#include <limits>

#include "common/shim.h"
#include "ops/matrix.h"

namespace executorch_aoti {
namespace {

using ops::Matrix;

blasint narrow(int64_t value) {
  AOTI_CHECK(value <= std::numeric_limits<blasint>::max(), NotSupported, "a matrix dimension of ",
             value, " is past OpenBLAS's limit");
  return static_cast<blasint>(value);
}

template <class T, class Gemm>
void gemm(Gemm function, const Matrix& out, const Matrix& a, const Matrix& b, double beta,
          double alpha) {
  const auto order = [](const Matrix& m) { return m.transposed ? CblasTrans : CblasNoTrans; };
  for (int64_t i = 0; i < out.batches(); ++i) {
    const auto data = [&](const Matrix& m) { return m.tensor.data<T>() + i * m.batch_stride(); };
    function(CblasRowMajor, order(a), order(b), narrow(out.rows()), narrow(out.columns()),
             narrow(a.columns()), static_cast<T>(alpha), data(a), narrow(a.leading), data(b),
             narrow(b.leading), static_cast<T>(beta), data(out), narrow(out.leading));
  }
}

}  // namespace

DType blas_dtype(DType dtype) {
  AOTI_CHECK(is_floating(dtype), NotSupported, "no matrix product for ", name_of(dtype));
  return is_half(dtype) ? DType::k_float32 : dtype;
}

void multiply(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor* addend,
              double beta, double alpha) {
  if (out.numel() == 0) return;
  const DType dtype = blas_dtype(out.dtype);
  const auto operand = [&](const Tensor& tensor) {
    return Matrix::of(device(), tensor.dtype == dtype ? tensor : device().clone(tensor, dtype));
  };
  const bool in_place = out.dtype == dtype && Matrix::row_major(out);
  const Matrix sum = *Matrix::row_major(in_place ? out : device().empty(out.sizes, dtype));
  if (addend) device().copy(sum.tensor, *addend);
  if (dtype == DType::k_float32) {
    gemm<float>(scipy_cblas_sgemm, sum, operand(a), operand(b), addend ? beta : 0, alpha);
  } else {
    gemm<double>(scipy_cblas_dgemm, sum, operand(a), operand(b), addend ? beta : 0, alpha);
  }
  if (!in_place) device().copy(out, sum.tensor);
}

}  // namespace executorch_aoti
