// Copies that are queued on a stream.
#pragma once

#include <cuda_runtime_api.h>

#include "common/tensor.h"

namespace executorch_aoti::cuda {

// Between GPU tensors of any layouts and types.
void copy_on_device(const Tensor& to, const Tensor& from, cudaStream_t stream);

// Each side is device memory or pinned host memory.
void copy_bytes(void* to, const void* from, size_t bytes, cudaStream_t stream);

// Into contiguous pinned memory, if the tensor is rows with gaps between them. Returns whether.
bool download_rows(void* to, const Tensor& from, cudaStream_t stream);

}  // namespace executorch_aoti::cuda
