#pragma once

#include <executorch_aoti/cuda_platform.h>

#include "common/checksum.h"

namespace executorch_aoti::cuda {

// Returns once they are on the GPU and in their checksums. One core stages bytes far slower than
// the bus takes them, so several share a large upload.
void upload_weights(const std::vector<Piece>& pieces, int device_index, cudaStream_t stream);

}  // namespace executorch_aoti::cuda
