#pragma once

#include "common/elements.h"

namespace executorch_aoti::ops {

// Whether one memcpy does it.
inline bool is_byte_copy(const Tensor& to, const Tensor& from) {
  return to.is_laid_out_as(from) && to.is_dense();
}

struct CopyElement {
  Strided to;
  Strided from;
  int width;

  AOTI_ANYWHERE void operator()(int64_t i) const { move_element(to.at(i), from.at(i), width); }
};

struct ConvertElement {
  Strided to;
  Strided from;

  AOTI_ANYWHERE void operator()(int64_t i) const {
    if (is_floating(from.dtype)) {
      store(to.at(i), to.dtype, load<double>(from.at(i), from.dtype));
    } else {
      store(to.at(i), to.dtype, load<int64_t>(from.at(i), from.dtype));
    }
  }
};

template <class Loop>
void copy_elements(Loop loop, const Tensor& to, const Tensor& from) {
  const Strided source(from.expand(to.sizes));
  if (to.dtype == from.dtype) {
    return loop(to.numel(), CopyElement{Strided(to), source, static_cast<int>(size_of(to.dtype))});
  }
  require_arithmetic(to.dtype);
  require_arithmetic(from.dtype);
  loop(to.numel(), ConvertElement{Strided(to), source});
}

}  // namespace executorch_aoti::ops
