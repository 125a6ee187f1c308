// The arithmetic of one_row.cuh. A lane has a span, which is 16 bytes, of each column in a band.
// The row waits in shared memory, as `kChunks` chunks of eight values for each span.
#pragma once

#include "cuda/kernels/eights.cuh"
#include "cuda/kernels/mma.cuh"
#include "ops/quantized.h"

namespace executorch_aoti::cuda::one_row {

constexpr int kBand = 4;

// Weights of 16 bits. Each lane gives the tensor cores its own values, so that the sums that are
// wanted lie on the diagonals.
template <class T>
struct PlainSums {
  static constexpr int kChunks = 1, kBytesForASpan = 16, kStepsAhead = 4;
  struct Factors {};

  __device__ static Factors factors_of(const ops::QuantizedWeights&, int, int) { return {}; }
  __device__ static void stage(uint4* row, int, int chunk, uint4 values) { row[chunk] = values; }

  __device__ void add(const uint4 (&weights)[kBand], const Factors (&)[kBand], const uint4* row,
                      int, int span) {
    const uint4 x = row[span];
#pragma unroll
    for (int i = 0; i < kBand / 2; ++i) {
      const uint4 &a = weights[2 * i], &b = weights[2 * i + 1];
      multiply_add<T>(sums[i], {a.x, b.x, a.y, b.y}, x.x, x.y);
      multiply_add<T>(sums[i], {a.z, b.z, a.w, b.w}, x.z, x.w);
    }
  }

  __device__ float share_of(int column, int lane) const {
    const float* pair = &sums[column / 2][column % 2 * 2];
    return lane % 4 != lane / 8 ? 0 : lane / 4 % 2 ? pair[1] : pair[0];
  }

  float sums[kBand / 2][4] = {};
};

// Weights of int4 or int8, which would take longer to turn into floats than to load. So a span's
// values become 16-bit integers, in steps of a 2^14th of the largest one's power of two.
template <class T, bool kIsInt4>
struct WholeSums {
  struct Factors {
    float scale;
    int zero;
  };
  struct alignas(8) Summary {
    float step;  // Infinite if a value is not finite.
    int sum;
  };
  static constexpr int kChunks = kIsInt4 ? 4 : 2, kBytesForASpan = 16 * kChunks + sizeof(Summary);
  static constexpr int kStepsAhead = 2;

  __device__ static Factors factors_of(const ops::QuantizedWeights& w, int column, int group) {
    const int at = column * w.groups + group;
    return {w.scales ? w.scales[at] : 1, w.zeros ? w.zeros[at] : 0};
  }

  // The whole warp calls it, for consecutive chunks.
  __device__ static void stage(uint4* row, int spans, int chunk, uint4 values) {
    constexpr float kRounder = 12582912;  // Adding it leaves a whole number in the last bits.
    const Eight x = converted<float>(reinterpret_cast<const Packet<T, 8>&>(values));
    uint32_t power = 15u << 23;
#pragma unroll
    for (const float each : x.values) power = max(power, __float_as_uint(each) & 0x7f800000);
#pragma unroll
    for (int n = 1; n < kChunks; n *= 2) power = max(power, __shfl_xor_sync(~0u, power, n));
    const float per_step = __uint_as_float(((2 * 127 + 14u) << 23) - power);
    int whole[8], sum = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      whole[i] = __float_as_int(fmaf(x.values[i], per_step, kRounder)) - __float_as_int(kRounder);
      sum += whole[i];
    }
#pragma unroll
    for (int n = 1; n < kChunks; n *= 2) sum += __shfl_xor_sync(~0u, sum, n);
    const auto pair = [&](int a, int b) { return __byte_perm(whole[a], whole[b], 0x5410); };
    row[chunk % kChunks * spans + chunk / kChunks] =
        kIsInt4 ? uint4{pair(0, 4), pair(1, 5), pair(2, 6), pair(3, 7)}
                : uint4{pair(0, 1), pair(2, 3), pair(4, 5), pair(6, 7)};
    auto* summaries = reinterpret_cast<Summary*>(row + kChunks * spans);
    summaries[chunk / kChunks] = {__uint_as_float(power) * 0x1p-14f, sum};
  }

  __device__ void add(const uint4 (&weights)[kBand], const Factors (&factors)[kBand],
                      const uint4* row, int spans, int span) {
    int low[kBand] = {}, high[kBand] = {};  // High nibbles stay in their place.
#pragma unroll
    for (int i = 0; i < kChunks * kBand; ++i) {
      const int chunk = i / kBand, c = i % kBand;
      const uint4 x = row[chunk * spans + span];
      if constexpr (kIsInt4) {
        add_four(low[c], x.x, x.y, word_of(weights[c], chunk) & 0x0f0f0f0f);
        add_four(high[c], x.z, x.w, word_of(weights[c], chunk) & 0xf0f0f0f0);
      } else {
        add_four(low[c], x.x, x.y, word_of(weights[c], 2 * chunk));
        add_four(low[c], x.z, x.w, word_of(weights[c], 2 * chunk + 1));
      }
    }
    const Summary own = reinterpret_cast<const Summary*>(row + kChunks * spans)[span];
#pragma unroll
    for (int c = 0; c < kBand; ++c) {
      const int total = low[c] + (high[c] >> 4) - (factors[c].zero + 8 * kIsInt4) * own.sum;
      sums[c] += float(total) * own.step * factors[c].scale;
    }
  }

  __device__ static void add_four(int& sum, uint32_t first, uint32_t second, uint32_t bytes) {
    if constexpr (kIsInt4) {
      asm("dp2a.lo.s32.u32 %0, %1, %3, %0;\n\tdp2a.hi.s32.u32 %0, %2, %3, %0;"
          : "+r"(sum)
          : "r"(first), "r"(second), "r"(bytes));
    } else {
      sum = __dp2a_hi(int(second), int(bytes), __dp2a_lo(int(first), int(bytes), sum));
    }
  }

  __device__ float share_of(int column, int) const { return sums[column]; }

  float sums[kBand] = {};
};

}  // namespace executorch_aoti::cuda::one_row
