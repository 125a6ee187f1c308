#pragma once

#include "ops/activation.h"

namespace executorch_aoti::cuda {

// out = activation(out + bias + residual), for contiguous, 16-byte aligned tensors. The bias runs
// along the last dimension. Either addend may be null.
void apply_epilogue(const Tensor& out, const void* bias, const void* residual,
                    ops::Activation activation, void* stream);

}  // namespace executorch_aoti::cuda
