// Which kernel won for each problem, kept between processes in a file for each GPU and driver.
//
// A line is `key family rank`. It only picks among kernels that are all right for the problem, so
// a file that is damaged, stale or cannot be written costs time and nothing else.
#pragma once

#include <optional>

#include "common/tensor.h"

namespace executorch_aoti::cuda {

struct Choice {
  size_t family;
  size_t rank;
};

std::optional<Choice> recall(const Shape& key);
void remember(const Shape& key, Choice choice);

}  // namespace executorch_aoti::cuda
