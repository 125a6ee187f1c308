#pragma once

#include "ops/cached_attention.h"

namespace executorch_aoti::ops {

// Gives the contiguous `out` the queries or keys, normed if `scale` has data, and then turned.
void rotate(const Tensor& out, const Tensor& heads, const Rotation& rotation, const Tensor& scale);

}  // namespace executorch_aoti::ops
