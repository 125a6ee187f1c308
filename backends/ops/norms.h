// The norm between a transformer's sublayers. _export/operators/norms.py has its definition.
#pragma once

#include "common/shim.h"

namespace executorch_aoti::ops {

// All are contiguous, and the scales are float32. An addend or its scale may have no data.
struct AddAndNorm {
  Tensor x, addend, addend_scale, scale, total, normed;
  float epsilon;
};

// Each flavour has its own.
void add_and_norm(const AddAndNorm& given);

}  // namespace executorch_aoti::ops
