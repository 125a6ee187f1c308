// A discrete Fourier transform of any length, in Stockham's order: each pass takes one factor of
// the length, and is one parallel loop. A prime factor p costs p steps for each element.
#pragma once

#include <cmath>
#include <utility>

#include "common/device.h"
#include "common/elements.h"

namespace executorch_aoti::ops {

template <class T>
struct Complex {
  T real;
  T imaginary;
};

template <class T>
struct MakeRoot {
  Complex<T>* roots;
  double step;

  AOTI_ANYWHERE void operator()(int64_t i) const {
    roots[i] = {static_cast<T>(cos(step * i)), static_cast<T>(sin(step * i))};
  }
};

// Joins `radix` transforms of the length `done` into one.
template <class T>
struct JoinTransforms {
  const Complex<T>* from;
  Complex<T>* to;
  const Complex<T>* roots;
  int64_t length;
  int64_t done;
  int64_t radix;

  AOTI_ANYWHERE void operator()(int64_t i) const {
    const int64_t at = i % length;
    const int64_t joined = done * radix;
    const int64_t turn = at % joined * (length / joined);
    const Complex<T>* part = from + (i - at) + at / joined * done + at % done;
    Complex<T> sum{0, 0};
    for (int64_t k = 0, angle = 0; k < radix; ++k, part += length / radix) {
      const Complex<T> root = roots[angle];
      sum.real += part->real * root.real - part->imaginary * root.imaginary;
      sum.imaginary += part->real * root.imaginary + part->imaginary * root.real;
      angle += angle + turn < length ? turn : turn - length;
    }
    to[i] = sum;
  }
};

inline int64_t next_radix(int64_t rest) {
  if (rest % 4 == 0) return 4;
  for (int64_t factor = 2; factor * factor <= rest; ++factor) {
    if (rest % factor == 0) return factor;
  }
  return rest;
}

template <class T, class Loop>
Tensor transform_rows(Loop loop, Device& device, const Tensor& rows, bool inverse) {
  constexpr double kFullTurn = 6.283185307179586;
  Tensor from = device.clone(rows);
  if (rows.numel() == 0) return from;
  Tensor to = device.empty(rows.sizes, rows.dtype);
  const int64_t length = rows.sizes[rows.dim() - 2];
  const Tensor roots = device.empty({length, 2}, rows.dtype);
  loop(length, MakeRoot<T>{roots.data<Complex<T>>(), (inverse ? kFullTurn : -kFullTurn) / length});
  for (int64_t done = 1, radix; done < length; done *= radix) {
    radix = next_radix(length / done);
    loop(rows.numel() / 2, JoinTransforms<T>{from.data<Complex<T>>(), to.data<Complex<T>>(),
                                             roots.data<Complex<T>>(), length, done, radix});
    std::swap(from, to);
  }
  return from;
}

// Of [..., length, 2], where the last dimension holds real and imaginary parts. Not normalised.
template <class Loop>
Tensor fourier(Loop loop, Device& device, const Tensor& rows, bool inverse) {
  if (rows.dtype == DType::k_float64) return transform_rows<double>(loop, device, rows, inverse);
  AOTI_CHECK(rows.dtype == DType::k_float32, NotSupported, "no transform of ", name_of(rows.dtype));
  return transform_rows<float>(loop, device, rows, inverse);
}

}  // namespace executorch_aoti::ops
