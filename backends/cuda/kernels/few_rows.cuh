// A few rows times quantised weights, which are unpacked in registers for the tensor cores.
//
// A block has 16 columns and 8 rows, and its warps take turns at steps along the depth. The
// weights are the instruction's first operand, so that none of its width goes unused. They have:
//   steps()                       how many there are;
//   prefetch(column, lane)        for one warp to call;
//   load(column, step, lane)      the lane's codes of that step;
//   accumulate(sums, codes, x, column, step, lane), where `x` is the lane's row.
#pragma once

#include "cuda/kernels/mma.cuh"

namespace executorch_aoti::cuda {

constexpr int kFewestWarps = 4, kMostWarps = 16;

// Two codes of four bits, from the bottom of each half of a word, as numbers of 16 bits. Each is
// then `kNibbleOffset` too large, since it was put at the end of that number's mantissa.
template <class T>
constexpr int kNibbleOffset = std::is_same_v<T, __half> ? 1024 : 128;

template <class T>
using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;

template <class T>
__device__ Pair<T> pair_of(uint32_t bits) {
  return reinterpret_cast<const Pair<T>&>(bits);
}

template <class T>
__device__ Pair<T> nibbles_of(uint32_t word) {
  // (word & mask) | offset, for which the compiler would take two instructions.
  asm("lop3.b32 %0, %0, 0x000f000f, %1, 0xea;"
      : "+r"(word)
      : "r"(std::is_same_v<T, __half> ? 0x64006400 : 0x43004300));
  return pair_of<T>(word);
}

template <class T, class Weights>
__global__ void __launch_bounds__(32 * kMostWarps, 2)
    few_rows(const Weights w, const T* x, T* out, int rows, int depth, int columns) {
#if __CUDA_ARCH__ >= 800
  __shared__ float partial[kMostWarps][8][16];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const int first_column = 16 * blockIdx.x, first_row = 8 * blockIdx.y, steps = w.steps();
  if (blockIdx.y == 0 && warp == 0) w.prefetch(first_column, lane);
  const T* own_row = x + int64_t{min(first_row + lane / 4, rows - 1)} * depth;
  await_earlier_kernels();

  float sums[4] = {};
  auto next = w.load(first_column, min(warp, steps - 1), lane);
  for (int step = warp; step < steps; step += warps) {
    const auto codes = next;
    if (step + warps < steps) next = w.load(first_column, step + warps, lane);
    w.accumulate(sums, codes, own_row, first_column, step, lane);
  }

#pragma unroll
  for (int i = 0; i < 4; ++i) partial[warp][lane % 4 * 2 + i % 2][lane / 4 + i / 2 * 8] = sums[i];
  __syncthreads();
  const int row = threadIdx.x / 16, column = threadIdx.x % 16;
  if (row >= 8 || first_row + row >= rows || first_column + column >= columns) return;
  float sum = 0;
  for (int i = 0; i < warps; ++i) sum += partial[i][row][column];
  out[int64_t{first_row + row} * columns + first_column + column] = T(sum);
#endif
}

// With as many warps as let all blocks run at once.
template <class T, class Weights>
void multiply_few_rows(const Weights& w, const T* x, T* out, int rows, int depth, int columns,
                       void* stream) {
  const dim3 blocks((columns - 1) / 16 + 1, (rows - 1) / 8 + 1);
  const int room = std::clamp<int>(2 * kMostWarps * processors() / (blocks.x * blocks.y),
                                   kFewestWarps, kMostWarps);
  const int turns = (w.steps() - 1) / room + 1;
  const int warps = std::max((w.steps() - 1) / turns + 1, kFewestWarps);
  launch(few_rows<T, Weights>, blocks, 32 * warps, stream, w, x, out, rows, depth, columns);
}

}  // namespace executorch_aoti::cuda
