// Random numbers from a counter that lives on the device, so a replayed graph draws new ones.
#pragma once

#include "common/elements.h"
#include "common/generator.h"

namespace executorch_aoti::ops {

// SplitMix64: a Weyl sequence through a mixing function.
constexpr uint64_t kWeylStep = 0x9e3779b97f4a7c15;

AOTI_ANYWHERE inline uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

struct DrawElement {
  const uint64_t* state;
  Strided to;
  int64_t low;
  uint64_t range;  // Zero draws from [0, 1).

  AOTI_ANYWHERE void operator()(int64_t i) const {
    const uint64_t bits = mix(*state + kWeylStep * static_cast<uint64_t>(i + 1));
    if (range) return store(to.at(i), to.dtype, static_cast<int64_t>(low + bits % range));
    // No more bits than the type holds, or rounding could give 1.
    const int kept = to.dtype == DType::k_bfloat16  ? 8
                     : to.dtype == DType::k_float16 ? 11
                     : to.dtype == DType::k_float32 ? 24
                                                    : 53;
    store(to.at(i), to.dtype, double(bits >> (64 - kept)) / double(uint64_t{1} << kept));
  }
};

struct AdvanceState {
  uint64_t* state;
  uint64_t draws;

  AOTI_ANYWHERE void operator()(int64_t) const { *state += kWeylStep * draws; }
};

template <class Loop>
void draw(Loop loop, Device& device, const Tensor& to, int64_t low = 0, uint64_t range = 0) {
  uint64_t* counter = random_counter(device);
  loop(to.numel(), DrawElement{counter, Strided(to), low, range});
  loop(1, AdvanceState{counter, static_cast<uint64_t>(to.numel())});
}

}  // namespace executorch_aoti::ops
