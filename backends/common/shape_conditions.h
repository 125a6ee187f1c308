// What a compiled model assumes about its inputs' sizes, beyond the range of each.
#pragma once

#include <string>
#include <vector>

#include "common/device.h"

namespace executorch_aoti {

// A formula in postfix, as docs/formats.md describes it.
struct ShapeCondition {
  struct Step {
    char operation;
    double operand;
  };

  // `sizes` are those of all inputs, one after another. Fails if the formula is malformed.
  bool holds(const Shape& sizes) const;

  std::string text;
  std::vector<Step> steps;
};

void check_shapes(const std::vector<ShapeCondition>& conditions, const std::vector<Input>& inputs);

}  // namespace executorch_aoti
