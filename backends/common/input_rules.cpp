#include "common/input_rules.h"

#include <algorithm>
#include <cstdio>
#include <functional>

#include "common/failure.h"

namespace executorch_aoti {
namespace {

std::string describe(const DimensionRule& rule) {
  if (rule.min == rule.max) return concat(rule.min);
  if (rule.max == DimensionRule().max) return concat("at least ", rule.min);
  return concat("from ", rule.min, " to ", rule.max);
}

void apply_message(const std::string& message, std::vector<InputRule>& rules) {
  unsigned input = 0;
  unsigned dimension = 0;
  long long size = 0;
  const auto says = [&](const std::string& what) -> DimensionRule* {
    const std::string format = "input_handles[%4u]: " + what + " %18lld";
    if (std::sscanf(message.c_str(), format.c_str(), &input, &dimension, &size) != 3 ||
        input >= rules.size()) {
      return nullptr;
    }
    auto& dimensions = rules[input].dimensions;
    dimensions.resize(std::max<size_t>(dimensions.size(), dimension + 1));
    return &dimensions[dimension];
  };
  if (auto* fixed = says("unmatched dim value at %2u, expected:")) {
    fixed->min = fixed->max = size;
  } else if (auto* low = says("dim value is too small at %2u, expected it to be >=")) {
    // torch traces a dynamic size as if it were at least 2, and accepts 1 when it runs.
    low->min = size > 2 ? size : std::min(size, 1LL);
  } else if (auto* high = says("dim value is too large at %2u, expected to be <=")) {
    high->max = size;
  }
}

}  // namespace

void InputChecker::check(size_t index, const InputRule& rule, const Tensor& tensor) {
  AOTI_CHECK(!rule.dtype || tensor.dtype == *rule.dtype, InvalidArgument, "input ", index, " is ",
             name_of(tensor.dtype), ", but the model was exported for ", name_of(*rule.dtype),
             ". Convert it first");
  const size_t rank = rule.dimensions.size();
  AOTI_CHECK(rule.dtype ? tensor.sizes.size() == rank : tensor.sizes.size() >= rank,
             InvalidArgument, "input ", index, " has the shape ", to_string(tensor.sizes),
             ", but the model was exported for ", rank, " dimensions");
  for (size_t d = 0; d < rank; ++d) {
    const DimensionRule& allowed = rule.dimensions[d];
    const int64_t size = tensor.sizes[d];
    AOTI_CHECK(allowed.min <= size && size <= allowed.max, InvalidArgument, "input ", index,
               " has the shape ", to_string(tensor.sizes), ", but dimension ", d, " must be ",
               describe(allowed), ". For other sizes, export with dynamic_shapes that cover them");
    if (allowed.symbol < 0) continue;
    const auto first = std::find_if(seen_.begin(), seen_.end(), [&](const Seen& seen) {
      return seen.symbol == allowed.symbol;
    });
    if (first == seen_.end()) {
      seen_.push_back({allowed.symbol, index, d, size});
    } else {
      AOTI_CHECK(first->size == size, InvalidArgument, "dimension ", d, " of input ", index, " is ",
                 size, ", but must equal dimension ", first->dimension, " of input ", first->input,
                 ", which is ", first->size);
    }
  }
}

std::vector<InputRule> recover_input_rules(std::string_view library, size_t input_count) {
  constexpr std::string_view kStart = "input_handles[";
  constexpr size_t kLongestMessage = 128;
  const std::boyer_moore_horspool_searcher searcher(kStart.begin(), kStart.end());
  std::vector<InputRule> rules(input_count);
  for (auto at = library.begin(); (at = std::search(at, library.end(), searcher)) != library.end();
       ++at) {
    apply_message(std::string(library.substr(at - library.begin(), kLongestMessage)), rules);
  }
  return rules;
}

}  // namespace executorch_aoti
