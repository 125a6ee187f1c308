// Device memory and pinned host memory. Each block is freed when its last owner goes.
#pragma once

#include <executorch_aoti/cuda_platform.h>

#include <cstddef>
#include <memory>

#if defined(_WIN32) && defined(cuda_allocator_EXPORTS)
#define EXECUTORCH_AOTI_ALLOCATOR_API __declspec(dllexport)
#else
#define EXECUTORCH_AOTI_ALLOCATOR_API EXECUTORCH_AOTI_API
#endif

namespace executorch_aoti::cuda {

// On the current device.
EXECUTORCH_AOTI_ALLOCATOR_API std::shared_ptr<void> allocate_device(size_t bytes);

// Taken and freed in the order of the stream, which must outlive the block.
EXECUTORCH_AOTI_ALLOCATOR_API std::shared_ptr<void> allocate_on_stream(size_t bytes,
                                                                       cudaStream_t stream);

// Host memory that the GPU reads and writes directly.
EXECUTORCH_AOTI_ALLOCATOR_API std::shared_ptr<void> allocate_pinned(size_t bytes);

// Keeps a few freed blocks of each size, so that steady use makes no call to CUDA's allocators.
// Blocks may outlive the pool, and be freed on any thread.
class EXECUTORCH_AOTI_ALLOCATOR_API MemoryPool {
 public:
  using Allocate = std::shared_ptr<void> (*)(size_t bytes);

  explicit MemoryPool(Allocate allocate);

  // A block is reused only for the stream that it was taken for, where earlier work may be queued.
  std::shared_ptr<void> take(size_t bytes, cudaStream_t stream = nullptr);

  size_t bytes_in_use() const;

 private:
  struct Shelves;

  Allocate allocate_;
  std::shared_ptr<Shelves> shelves_;
};

}  // namespace executorch_aoti::cuda
