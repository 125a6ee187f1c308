#include "cuda/backend/sampling.h"
#include "cuda/kernels/launch.cuh"
#include "ops/sampling.h"

namespace executorch_aoti::cuda {
namespace {

struct WholeBlock {
  static constexpr int size = 1024;
  int index;
  uint64_t* by_warp;

  __device__ void sync() const { __syncthreads(); }

  template <class T>
  __device__ T add(T* place, T amount) const {
    return atomicAdd(place, amount);
  }
  __device__ uint32_t exchange(uint32_t* place, uint32_t value) const {
    return atomicExch(place, value);
  }

  // Every thread gets the result.
  template <class T, class Combine>
  __device__ T reduce(T value, Combine combine) const {
    static_assert(sizeof(T) == sizeof(uint64_t) && size == 32 * 32);
    const auto over_warp = [&](uint64_t bits) {
      for (int other = 1; other < 32; other *= 2) {
        const uint64_t theirs = __shfl_xor_sync(0xffffffff, bits, other);
        bits = as<uint64_t>(combine(as<T>(bits), as<T>(theirs)));
      }
      return bits;
    };
    const uint64_t own = over_warp(as<uint64_t>(value));
    sync();
    if (index % 32 == 0) by_warp[index / 32] = own;
    sync();
    return as<T>(over_warp(by_warp[index % 32]));
  }

  template <class To, class From>
  __device__ static To as(From from) {
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
  }
};

__global__ void __launch_bounds__(WholeBlock::size)
    draw_rows(const Draw* draws, float* logits, int64_t row_step, int count) {
  __shared__ ops::SamplerRoom room;
  __shared__ uint64_t by_warp[WholeBlock::size / 32];
  await_earlier_kernels();
  const WholeBlock team{static_cast<int>(threadIdx.x), by_warp};
  ops::Sampler<WholeBlock>(team, room, draws[blockIdx.x], logits + blockIdx.x * row_step, count)
      .run();
}

}  // namespace

void draw_tokens(const Draw* draws, const Tensor& logits, cudaStream_t stream) {
  launch(draw_rows, dim3(logits.sizes[0]), WholeBlock::size, stream, draws, logits.data<float>(),
         logits.strides[0], static_cast<int>(logits.sizes[1]));
}

}  // namespace executorch_aoti::cuda
