#include "common/shape_conditions.h"

#include <algorithm>
#include <cmath>

#include "common/failure.h"

namespace executorch_aoti {
namespace {

[[noreturn]] void malformed() {
  AOTI_FAIL(InvalidProgram,
            "a condition on the shapes is malformed. The .pte is damaged: copy or export it again");
}

double combine(char operation, double a, double b) {
  switch (operation) {
    case '+':
      return a + b;
    case '*':
      return a * b;
    case '/':
      return a / b;
    case '%':
      return a - b * std::floor(a / b);
    case '^':
      return std::pow(a, b);
    case '|':
      return std::max(a, b);
    case '&':
      return std::min(a, b);
    case '=':
      return a == b;
    case '<':
      return a < b;
    case '>':
      return a > b;
    default:
      malformed();
  }
}

}  // namespace

bool ShapeCondition::holds(const Shape& sizes) const {
  std::vector<double> stack;
  const auto pop = [&] {
    if (stack.empty()) malformed();
    const double top = stack.back();
    stack.pop_back();
    return top;
  };
  for (const auto [operation, operand] : steps) {
    if (operation == '#') {
      stack.push_back(operand);
    } else if (operation == 's') {
      if (!(operand >= 0 && operand < static_cast<double>(sizes.size()))) malformed();
      stack.push_back(static_cast<double>(sizes[static_cast<size_t>(operand)]));
    } else if (operation == '_') {
      stack.push_back(std::floor(pop()));
    } else if (operation == '!') {
      stack.push_back(pop() == 0);
    } else {
      const double second = pop();
      stack.push_back(combine(operation, pop(), second));
    }
  }
  if (stack.size() != 1) malformed();
  return stack[0] != 0;
}

void check_shapes(const std::vector<ShapeCondition>& conditions, const std::vector<Input>& inputs) {
  if (conditions.empty()) return;
  Shape sizes;
  for (const Input& input : inputs) {
    sizes.insert(sizes.end(), input.tensor.sizes.begin(), input.tensor.sizes.end());
  }
  for (const ShapeCondition& condition : conditions) {
    if (condition.holds(sizes)) continue;
    std::string shapes;
    for (const Input& input : inputs) shapes += " " + to_string(input.tensor.sizes);
    AOTI_FAIL(InvalidArgument, "the model was compiled only for shapes where ", condition.text,
              ", but the inputs have", shapes, ". Pad them, or export with examples like these");
  }
}

}  // namespace executorch_aoti
