// The inputs that a model was compiled for. It checks none itself, and would read out of bounds.
#pragma once

#include <limits>
#include <optional>
#include <string_view>

#include "common/tensor.h"

namespace executorch_aoti {

struct DimensionRule {
  int64_t min = 0;
  int64_t max = std::numeric_limits<int64_t>::max();
  int32_t symbol = -1;  // Dimensions with the same symbol must be equal.
};

struct InputRule {
  std::optional<DType> dtype;  // If known, `dimensions` is complete.
  std::vector<DimensionRule> dimensions;
  std::vector<size_t> fixed_dimensions;  // Must be at the upper bound that the program records.

  // Narrower for an input that is used as indices, as token ids are.
  int64_t lowest_value = std::numeric_limits<int64_t>::min();
  int64_t highest_value = std::numeric_limits<int64_t>::max();
};

class InputChecker {
 public:
  void check(size_t index, const InputRule& rule, const Tensor& tensor);

  bool has_values = true;  // A step's are written later, by an engine that has checked them.

 private:
  struct Seen {
    int32_t symbol;
    size_t input;
    size_t dimension;
    int64_t size;
  };
  std::vector<Seen> seen_;
};

// Stock payloads hold no rules, and ExecuTorch knows only upper bounds. But the model has its own
// checks, switched off, and their messages say which dimensions are fixed.
std::vector<InputRule> recover_input_rules(std::string_view library, size_t input_count);

}  // namespace executorch_aoti
