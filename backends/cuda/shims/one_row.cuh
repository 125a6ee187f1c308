// One row times weights, as in decoding one sequence. The time is that of reading the weights.
//
// Each processor has one block, with an equal share of the bands of columns. A step is a span for
// each lane, and the warps share out the block's steps. Each lane has its next spans copied to
// shared memory, where loads to registers would have to arrive in order.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "cuda/kernels/few_rows.cuh"
#include "cuda/shims/one_row_sums.cuh"

namespace executorch_aoti::cuda::one_row {

constexpr int kWarps = 16, kBlock = 32 * kWarps;

struct Place {
  __device__ void advance(int steps) {
    if (++step == steps) ++band, step = 0;
  }

  int band, step;
};

template <class Sums>
__device__ void stage_row(uint4* row, int spans, const uint4* x, int chunks) {
  constexpr int kAtOnce = 4;
  for (int first = threadIdx.x; first < spans * Sums::kChunks; first += kAtOnce * kBlock) {
    uint4 values[kAtOnce] = {};
#pragma unroll
    for (int n = 0; n < kAtOnce; ++n) {
      if (first + n * kBlock < chunks) values[n] = x[first + n * kBlock];
    }
#pragma unroll
    for (int n = 0; n < kAtOnce; ++n) {
      if (first + n * kBlock < spans * Sums::kChunks)
        Sums::stage(row, spans, first + n * kBlock, values[n]);
    }
  }
}

// Each lane gets the total of one column, and the first lanes have them in order.
template <class Sums>
__device__ float totals_of(const Sums& sums, int lane) {
  const auto traded = [&](float a, float b, int other) {
    return (lane & other ? b : a) + __shfl_xor_sync(~0u, lane & other ? a : b, other);
  };
  float total = traded(traded(sums.share_of(0, lane), sums.share_of(1, lane), 1),
                       traded(sums.share_of(2, lane), sums.share_of(3, lane), 1), 2);
#pragma unroll
  for (int other = kBand; other < 32; other *= 2) total += __shfl_xor_sync(~0u, total, other);
  return total;
}

// With experts, each row of the grid has one row of the result.
// The bound leaves registers for the small kernels that start beside it.
template <class T, class Sums>
__global__ void __launch_bounds__(7 * kBlock / 4)
    multiply(const ops::QuantizedWeights w, const FewRows<T> p) {
#if __CUDA_ARCH__ >= 800
  constexpr int kAhead = Sums::kStepsAhead;
  extern __shared__ uint4 shared[];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int spans = p.depth / (8 * Sums::kChunks), steps = (spans + 31) / 32;
  uint4 *ring = shared + threadIdx.x, *row = shared + kAhead * kBand * kBlock;
  // A warp's bands follow those of the warp before, so the sum of their numbers is unique.
  auto* partial = reinterpret_cast<float (*)[kBand]>(row + 2 * steps * Sums::kBytesForASpan);

  const unsigned all_bands = (p.columns - 1) / kBand + 1;
  const int first_band = all_bands * blockIdx.x / gridDim.x;
  const int bands = all_bands * (blockIdx.x + 1) / gridDim.x - first_band;
  const auto first_step_of = [&](int each) { return bands * steps * each / kWarps; };
  const int count = first_step_of(warp + 1) - first_step_of(warp);
  Place loading{first_step_of(warp) / steps, first_step_of(warp) % steps}, adding = loading;
  const float groups_per_span = 8.0f * Sums::kChunks / w.group_size;

  const bool loads_first = p.has_constant_weights && !p.chosen;
  if (!loads_first) await_earlier_kernels();
  const int first_weight = p.chosen ? p.columns * int(p.chosen[blockIdx.y]) : 0;
  typename Sums::Factors factors[kAhead][kBand];
  const auto load = [&](int slot, int turn) {
    // What lies past the end is multiplied by zeros, or left out.
    const int span = min(32 * loading.step + lane, spans - 1);
#pragma unroll
    for (int c = 0; c < kBand && turn < count; ++c) {
      const int column = first_weight + min((first_band + loading.band) * kBand + c, p.columns - 1);
      start_copying_once(ring + (slot * kBand + c) * kBlock,
                         reinterpret_cast<const uint4*>(w.codes) + (column * spans + span));
      // Exact for all depths that are taken, and far quicker than an integer division.
      factors[slot][c] = Sums::factors_of(w, column, int((span + 0.5f) * groups_per_span));
    }
    __pipeline_commit();
    loading.advance(steps);
  };
#pragma unroll
  for (int slot = 0; slot < kAhead; ++slot) load(slot, slot);
  if (loads_first) await_earlier_kernels();
  const T* x = p.x + int64_t{p.depth} * (blockIdx.y / p.copies);
  stage_row<Sums>(row, 32 * steps, reinterpret_cast<const uint4*>(x), p.depth / 8);
  __syncthreads();

  Sums sums;
  for (int first = 0; first < count; first += kAhead) {
#pragma unroll
    for (int slot = 0; slot < kAhead; ++slot) {
      if (first + slot >= count) break;
      __pipeline_wait_prior(kAhead - 1);
      uint4 weights[kBand];
#pragma unroll
      for (int c = 0; c < kBand; ++c) weights[c] = ring[(slot * kBand + c) * kBlock];
      sums.add(weights, factors[slot], row, 32 * steps, 32 * adding.step + lane);
      load(slot, first + slot + kAhead);
      if (adding.step + 1 == steps || first + slot + 1 == count) {
        const float total = totals_of(sums, lane);
        if (lane < kBand) partial[adding.band + warp][lane] = total;
        sums = {};
      }
      adding.advance(steps);
    }
  }
  __syncthreads();

  for (int i = threadIdx.x; i < min(bands * kBand, p.columns - first_band * kBand); i += kBlock) {
    const int band = i / kBand, column = first_band * kBand + i;
    float sum = p.bias ? float(p.bias[column]) : 0;
#pragma unroll
    for (int each = 0; each < kWarps; ++each) {
      const int begin = max(first_step_of(each), band * steps);
      if (begin < min(first_step_of(each + 1), (band + 1) * steps))
        sum += partial[band + each][i % kBand];
    }
    p.out[int64_t{p.columns} * blockIdx.y + column] = T(sum);
  }
#endif
}

// Returns whether it took the case.
template <class T, class Sums>
bool multiply_if_it_fits(const ops::QuantizedWeights& w, const FewRows<T>& p, void* stream) {
  const int64_t spans = p.depth / (8 * Sums::kChunks), bands = (p.columns - 1) / kBand + 1;
  const int64_t blocks = std::clamp<int64_t>(processors() / p.rows, 1, bands);
  const size_t bytes = Sums::kStepsAhead * kBand * kBlock * sizeof(uint4) +
                       round_up(spans, 32) * Sums::kBytesForASpan +
                       (bands / blocks + 1 + kWarps) * kBand * sizeof(float);
  if (bytes > most_shared_bytes() || w.columns * spans > INT32_MAX) return false;
  // Started early, two blocks might else share a processor, and leave another idle.
  const BlockSize size{kBlock, std::max(bytes, most_shared_bytes() / 2 + 1)};
  launch(multiply<T, Sums>, dim3(blocks, p.rows), size, stream, w, p);
  return true;
}

}  // namespace executorch_aoti::cuda::one_row
