// Copies that are queued on a stream.
#pragma once

#include <cuda_runtime_api.h>

#include "common/tensor.h"

namespace executorch_aoti::cuda {

// Between GPU tensors of any layouts and types.
void copy_on_device(const Tensor& to, const Tensor& from, cudaStream_t stream);

// Each side is device memory or pinned host memory, unless there are megabytes.
void copy_bytes(void* to, const void* from, size_t bytes, cudaStream_t stream);

// Whether the GPU can read this host memory where it is.
bool is_pinned(const void* data);

// From any host memory through `staging`, which is pinned: while some pieces go up, threads stage
// the next. `from` is free on return, and `staging` once the stream is done.
void upload_through(void* staging, void* to, const void* from, size_t bytes, int threads,
                    cudaStream_t stream);

// Into contiguous pinned memory, if the tensor is rows with gaps between them. Returns whether.
bool download_rows(void* to, const Tensor& from, cudaStream_t stream);

}  // namespace executorch_aoti::cuda
