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

// This refuses a bad index before anything runs. Values on a GPU are left to the model's own
// checks, since reading them here would make every call wait.
void check_indices(size_t index, const InputRule& rule, const Tensor& tensor) {
  if (rule.highest_value == InputRule().highest_value || tensor.place != Place::kHost) return;
  Tensor values = tensor;
  if (tensor.dtype != DType::k_int64 || !tensor.is_contiguous()) {
    values = host_tensor(tensor.sizes, DType::k_int64);
    copy_on_host(values, tensor);
  }
  std::for_each_n(values.data<int64_t>(), values.numel(), [&](int64_t value) {
    AOTI_CHECK(rule.lowest_value <= value && value <= rule.highest_value, InvalidArgument, "input ",
               index, " holds ", value, ", but the model uses it as an index from ",
               rule.lowest_value, " to ", rule.highest_value,
               ". Check the tokenizer, or the sequence's length");
  });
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
  if (has_values) check_indices(index, rule, tensor);
}

std::vector<InputRule> recover_input_rules(std::string_view library, size_t input_count) {
  constexpr std::string_view kStart = "input_handles[";
  constexpr size_t kLongestMessage = 64;
  const std::boyer_moore_horspool_searcher searcher(kStart.begin(), kStart.end());
  std::vector<InputRule> rules(input_count);
  for (auto at = library.begin(); (at = std::search(at, library.end(), searcher)) != library.end();
       ++at) {
    const std::string message(library.substr(at - library.begin(), kLongestMessage));
    unsigned input = 0;
    unsigned dimension = 0;
    if (std::sscanf(message.c_str(), "input_handles[%4u]: unmatched dim value at %2u", &input,
                    &dimension) == 2 &&
        input < input_count) {
      rules[input].fixed_dimensions.push_back(dimension);
    }
  }
  return rules;
}

}  // namespace executorch_aoti
