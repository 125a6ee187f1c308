#include <executorch_aoti/cuda_allocator.h>

#include "common/failure.h"
#include "cuda/backend/timestamps.h"
#include "cuda/kernels/launch.cuh"

namespace executorch_aoti::cuda {
namespace {

constexpr size_t kMostMarks = 1 << 18;

__global__ void read_clock(int64_t* slot) {
  await_earlier_kernels();
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(*slot)::"memory");
}

}  // namespace

Timestamps::Timestamps(size_t first)
    : first_(first), slots_(allocate_device(kMostMarks * sizeof(int64_t))) {}

void Timestamps::queue(size_t mark, cudaStream_t stream) {
  AOTI_CHECK(mark - first_ < kMostMarks, NotSupported, "a profile holds ", kMostMarks,
             " steps. Profile a shorter call");
  launch(read_clock, 1, 1, stream, static_cast<int64_t*>(slots_.get()) + (mark - first_));
}

void Timestamps::collect(Timeline& timeline, cudaStream_t stream) const {
  std::vector<int64_t> times(timeline.size() - first_);
  EXECUTORCH_AOTI_CUDA_CHECK(cudaMemcpyAsync(
      times.data(), slots_.get(), times.size() * sizeof(int64_t), cudaMemcpyDeviceToHost, stream));
  EXECUTORCH_AOTI_CUDA_CHECK(cudaStreamSynchronize(stream));
  for (size_t i = 0; i < times.size(); ++i) timeline[first_ + i].nanoseconds = times[i];
}

}  // namespace executorch_aoti::cuda
