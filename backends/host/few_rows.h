// A few rows wait on the weights, so those are read once, and unpacked in vector registers.
#pragma once

#include "host/blas.h"
#include "ops/quantized.h"

namespace executorch_aoti {

class FewRows {
 public:
  static constexpr int kMost = 8;

  // Nothing where this CPU, this compiler or the case has no such code. `x` is contiguous.
  static std::optional<FewRows> of(const Tensor& x, const ops::QuantizedWeights& weights);

  // Gives `out`, which is [rows][columns], the columns from `first` to before `end`.
  void multiply(float* out, int64_t first, int64_t end) const { kernel(*this, out, first, end); }

  ops::QuantizedWeights weights;
  int rows;
  Tensor values;  // Each row, as its format in row_formats.h lays it out.
  void (*kernel)(const FewRows&, float* out, int64_t first, int64_t end);
};

// As `multiply_block`, for a `b` that stays in the cache. Returns whether it took the case.
bool multiply_small_block(const Block<float>& out, const Block<float>& a, const Block<float>& b,
                          int64_t rows, int64_t columns, int64_t depth, float beta, float alpha);

}  // namespace executorch_aoti
