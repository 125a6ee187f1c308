// Arithmetic in float32 on the eight neighbouring values that a thread loads at once.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda/kernels/launch.cuh"

namespace executorch_aoti::cuda {

using Eight = Packet<float, 8>;

template <class To, class From>
__device__ Packet<To, 8> converted(const Packet<From, 8>& given) {
  Packet<To, 8> result;
#pragma unroll
  for (int i = 0; i < 8; ++i) result.values[i] = To(given.values[i]);
  return result;
}

// Zeros where it does not exist.
template <class T>
__device__ Eight load_eight(const T* from, bool exists) {
  Packet<T, 8> packet{};
  if (exists) packet = *reinterpret_cast<const Packet<T, 8>*>(from);
  return converted<float>(packet);
}

__device__ inline float sum_of_squares(const Eight& x) {
  float sum = 0;
#pragma unroll
  for (const float each : x.values) sum += each * each;
  return sum;
}

__device__ inline Eight scaled(Eight x, const Eight& scales, float factor) {
#pragma unroll
  for (int i = 0; i < 8; ++i) x.values[i] *= factor * scales.values[i];
  return x;
}

// Over each group of so many lanes, a power of two. The whole warp calls it.
__device__ inline float summed_over(int lanes, float value) {
  for (int other = 1; other < lanes; other *= 2) value += __shfl_xor_sync(~0u, value, other);
  return value;
}

}  // namespace executorch_aoti::cuda
