#include <executorch_aoti/cuda_allocator.h>

#include <algorithm>
#include <list>
#include <mutex>

namespace executorch_aoti::cuda {
namespace {

constexpr size_t kSmallestBlock = 4096;
constexpr size_t kMaxFreeBlocks = 256;
constexpr size_t kMaxFreeBytes = size_t{256} << 20;

// Four sizes to each power of two, so that dynamic shapes share blocks and waste a fifth at most.
size_t block_size(size_t bytes) {
  size_t step = kSmallestBlock;
  while (step * 8 <= bytes) step *= 2;
  return std::max((bytes + step - 1) / step * step, kSmallestBlock);
}

}  // namespace

std::shared_ptr<void> allocate_device(size_t bytes) {
  void* data = nullptr;
  EXECUTORCH_AOTI_CUDA_CHECK(cudaMalloc(&data, bytes));
  return {data, [](void* owned) { EXECUTORCH_AOTI_CUDA_WARN(cudaFree(owned)); }};
}

std::shared_ptr<void> allocate_on_stream(size_t bytes, cudaStream_t stream) {
  int device = 0;
  int supported = 0;
  EXECUTORCH_AOTI_CUDA_CHECK(cudaGetDevice(&device));
  EXECUTORCH_AOTI_CUDA_CHECK(
      cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, device));
  if (!supported) return allocate_device(bytes);  // Freeing that waits for the device.
  void* data = nullptr;
  EXECUTORCH_AOTI_CUDA_CHECK(cudaMallocAsync(&data, bytes, stream));
  return {data, [stream](void* owned) { EXECUTORCH_AOTI_CUDA_WARN(cudaFreeAsync(owned, stream)); }};
}

std::shared_ptr<void> allocate_pinned(size_t bytes) {
  void* data = nullptr;
  EXECUTORCH_AOTI_CUDA_CHECK(
      cudaHostAlloc(&data, bytes, cudaHostAllocPortable | cudaHostAllocMapped));
  return {data, [](void* owned) { EXECUTORCH_AOTI_CUDA_WARN(cudaFreeHost(owned)); }};
}

struct MemoryPool::Shelves {
  struct Block {
    std::shared_ptr<void> memory;
    size_t size;
    cudaStream_t stream;
  };

  std::shared_ptr<void> reuse(size_t size, cudaStream_t stream) {
    const std::lock_guard lock(mutex);
    const auto found = std::find_if(free.begin(), free.end(), [&](const Block& block) {
      return block.size == size && block.stream == stream;
    });
    if (found == free.end()) return nullptr;
    auto memory = std::move(found->memory);
    free.erase(found);
    free_bytes -= size;
    return memory;
  }

  // The blocks unused for longest go first. Twice the largest block always fits: a caller holds
  // one result while the next is made.
  void put_back(Block block) {
    const std::lock_guard lock(mutex);
    largest = std::max(largest, block.size);
    used_bytes -= block.size;
    free_bytes += block.size;
    free.push_front(std::move(block));
    while (free.size() > kMaxFreeBlocks || free_bytes > kMaxFreeBytes + 2 * largest) {
      free_bytes -= free.back().size;
      free.pop_back();
    }
  }

  std::mutex mutex;
  std::list<Block> free;
  size_t free_bytes = 0;
  size_t used_bytes = 0;
  size_t largest = 0;
};

MemoryPool::MemoryPool(Allocate allocate)
    : allocate_(allocate), shelves_(std::make_shared<Shelves>()) {}

std::shared_ptr<void> MemoryPool::take(size_t bytes, cudaStream_t stream) {
  const size_t size = block_size(bytes);
  std::shared_ptr<void> memory = shelves_->reuse(size, stream);
  if (!memory) memory = allocate_(size);
  {
    const std::lock_guard lock(shelves_->mutex);
    shelves_->used_bytes += size;
  }
  return {memory.get(), [memory, size, stream, home = std::weak_ptr(shelves_)](void*) {
            if (const auto shelves = home.lock()) shelves->put_back({memory, size, stream});
          }};
}

size_t MemoryPool::bytes_in_use() const {
  const std::lock_guard lock(shelves_->mutex);
  return shelves_->used_bytes;
}

}  // namespace executorch_aoti::cuda
