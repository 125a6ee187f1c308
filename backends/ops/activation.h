#pragma once

#include <cmath>

#include "common/elements.h"

namespace executorch_aoti::ops {

// Programs hold these numbers: ACTIVATIONS in operators/convolution.py has the same order.
enum class Activation : int32_t { kNone, kRelu, kRelu6, kSilu, kHardswish, kGelu, kCount };

// NaN passes through each, as in torch.
template <class T>
AOTI_ANYWHERE T activate(T x, Activation kind) {
  const auto clamped = [](T value, T low, T high) {
    return value < low ? low : value > high ? high : value;
  };
  if (kind <= Activation::kRelu6) {
    return clamped(x, kind == Activation::kNone ? -INFINITY : 0,
                   kind == Activation::kRelu6 ? 6 : INFINITY);
  }
  if (kind == Activation::kSilu) return x / (1 + std::exp(-x));
  if (kind == Activation::kHardswish) return x * clamped(x + 3, 0, 6) * T(1.0 / 6);
  return x * T(0.5) * (1 + std::erf(x * T(0.70710678118654752440)));
}

}  // namespace executorch_aoti::ops
