#pragma once

#include <cuda_runtime_api.h>

#include "common/step.h"

namespace executorch_aoti::cuda {

// Queues the choice of a token from each row of logits, which it changes.
void draw_tokens(const Draw* draws, const Tensor& logits, cudaStream_t stream);

}  // namespace executorch_aoti::cuda
