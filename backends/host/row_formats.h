// How few_rows.cpp multiplies a vector of weights, which is a span of one column, by a row's
// values. A format lays those values out as `Values`, once for all columns.
#pragma once

#include "host/vectors.h"
#include "ops/quantized.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace executorch_aoti::vectors {

// float32, or two of bfloat16 in a word.
template <int kInAWord>
struct PlainFormat {
  static constexpr int kSpan = kLanes * kInAWord;
  struct Values {
    float lanes[kInAWord][kLanes];
  };

  static void lay_out(Values& values, const float* x) {
    for (int i = 0; i < kSpan; ++i) values.lanes[i % kInAWord][i / kInAWord] = x[i];
  }

  AOTI_VECTORS static void add(Floats& sum, Words weights, const Values& x, const float*,
                               const int8_t*, int64_t) {
    sum += Floats(kInAWord == 1 ? weights : weights << 16) * vector_at(x.lanes[0]);
    if constexpr (kInAWord == 2) sum += Floats(weights & 0xffff0000) * vector_at(x.lanes[1]);
  }
};

// Eight of int4 or four of int8 in a word. Those would take longer to turn into floats than to
// multiply, so a lane's values become 16-bit integers instead, with a step of their own.
// A span lies in one group, or else in `kGroups` of them.
template <int kInAWord, int kGroups, bool kHasZeros>
struct WholeFormat {
  using Shorts = int16_t __attribute__((vector_size(4 * kLanes)));
  using Halves = uint16_t __attribute__((vector_size(4 * kLanes)));
  static constexpr int kSpan = kLanes * kInAWord, kPairs = kInAWord / 2;
  static constexpr bool kIsInt4 = kInAWord == 8;
  struct Values {
    int16_t pairs[kPairs][2 * kLanes];
    float steps[kLanes], sums[kLanes];
  };

  // A step is a power of two, so that small whole numbers stay exact.
  AOTI_VECTORS static void lay_out(Values& values, const float* x) {
    constexpr float kRounder = 12582912;  // Adding it leaves a whole number in the last bits.
    Floats own[kInAWord], sums{};
    Words power = Words{} + (15u << 23);
    for (int i = 0; i < kInAWord; ++i) {
      for (int lane = 0; lane < kLanes; ++lane) own[i][lane] = x[lane * kInAWord + i];
      const Words its = Words(own[i] * (1 + 0x1p-14f)) & 0x7f800000;  // None may round up to 2^15.
      power = its > power ? its : power;
    }
    for (Floats& each : own) {
      each = each * Floats(((2 * 127 + 14u) << 23) - power) + kRounder;
      sums += each - kRounder;
    }
    for (int n = 0; n < kPairs; ++n) {
      const Words low = Words(own[kIsInt4 ? 2 * n : n]),
                  high = Words(own[kIsInt4 ? 2 * n + 1 : n + 2]);
      store(values.pairs[n], (low & 0xffff) | high << 16);
    }
    store(values.steps, Floats(power) * 0x1p-14f);
    store(values.sums, sums);
  }

  AOTI_VECTORS static void add(Floats& sum, Words weights, const Values& x, const float* scales,
                               const int8_t* zeros, int64_t group) {
    Signed whole{};
#pragma GCC unroll 4
    for (int n = 0; n < kPairs; ++n) {
      const Shorts codes = !kIsInt4 ? Shorts(Halves(weights) << (8 - 8 * n)) >> 8
                           : n == 3 ? Shorts(Halves(weights) >> 12)
                                    : Shorts(Halves(weights) >> 4 * n & 15);
      whole += products_in_pairs(codes, vector_at<Shorts>(x.pairs[n]));
    }
    Floats part = __builtin_convertvector(whole, Floats);
    if constexpr (kIsInt4) part -= 8 * vector_at(x.sums);
    if constexpr (kHasZeros) part -= by_group(zeros + group) * vector_at(x.sums);
    sum += part * vector_at(x.steps) * by_group(scales + group);
  }

 private:
  AOTI_VECTORS static Signed products_in_pairs(Shorts a, Shorts b) {
#ifdef __x86_64__
    return Signed(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#else
    return (Signed(Words(a) << 16) >> 16) * (Signed(Words(b) << 16) >> 16) +
           (Signed(a) >> 16) * (Signed(b) >> 16);
#endif
  }

  AOTI_VECTORS static Floats by_group(const float* scales) {
    return Signed{0, 0, 0, 0, 1, 1, 1, 1} != 0 ? scales[kGroups - 1] - Floats{}
                                               : *scales - Floats{};
  }

  AOTI_VECTORS static Floats by_group(const int8_t* zeros) {
    if constexpr (kGroups == 1) return float(*zeros) - Floats{};
    const auto both = Words(ops::read<int16_t>(zeros) + Shorts{});
    return __builtin_convertvector(Signed(both << Words{8, 8, 8, 8, 0, 0, 0, 0}) >> 24, Floats);
  }
};

}  // namespace executorch_aoti::vectors
