#pragma once

#include <optional>

#include "common/shim.h"

namespace executorch_aoti::ops {

// Attention's mask, if it has one, as [batch, heads, queries, keys] of bool or of `dtype`.
inline std::optional<Tensor> wide_mask(const Tensor* mask, const Tensor& query, const Tensor& key,
                                       DType dtype) {
  if (!mask) return std::nullopt;
  const bool is_readable = mask->dtype == DType::k_bool || mask->dtype == dtype;
  return (is_readable ? *mask : device().clone(*mask, dtype))
      .expand({query.sizes[0], query.sizes[1], query.sizes[2], key.sizes[2]});
}

}  // namespace executorch_aoti::ops
