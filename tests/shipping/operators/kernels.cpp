#include <executorch_aoti/custom_operator.h>

#include <algorithm>
#include <cmath>

namespace {

using namespace executorch_aoti::custom;

void scale(const Call&, Tensor x, double factor, Tensor result) {
  const float* values = x.const_data_ptr<float>();
  std::transform(values, values + x.numel(), result.mutable_data_ptr<float>(),
                 [&](float value) { return value * static_cast<float>(factor); });
}

void scale_by_two(const Call& call, Tensor x, Tensor result) {
  Tensor doubled = result;
  doubled.data = call.scratch(x.numel() * sizeof(float));
  scale(call, x, 2, doubled);
  scale(call, doubled, 1, result);
}

void cut(const Call&, Tensor x, int64_t at, Tensor head, Tensor tail) {
  std::copy_n(x.const_data_ptr<float>(), at, head.mutable_data_ptr<float>());
  std::copy_n(x.const_data_ptr<float>() + at, tail.size(-1), tail.mutable_data_ptr<float>());
}

void mix(const Call&, const std::vector<Tensor>& parts, std::optional<Tensor> bias,
         std::vector<int64_t> weights, bool negate, std::string_view label, DType dtype,
         Tensor result) {
  for (int64_t i = 0; i < result.numel(); ++i) {
    double total = static_cast<double>(label.size());
    if (bias) total += bias->const_data_ptr<float>()[i];
    for (size_t p = 0; p < parts.size(); ++p) {
      total += parts[p].const_data_ptr<float>()[i] * static_cast<double>(weights[p]);
    }
    if (negate) total = -total;
    if (dtype == DType::kFloat64) {
      result.mutable_data_ptr<double>()[i] = total;
    } else {
      result.mutable_data_ptr<float>()[i] = static_cast<float>(total);
    }
  }
}

void bump(const Call&, Tensor x, double by) {
  for (int64_t i = 0; i < x.numel(); ++i) x.mutable_data_ptr<float>()[i] += static_cast<float>(by);
}

void roots(const Call&, Tensor x, std::vector<Tensor> results) {
  for (int64_t i = 0; i < x.numel(); ++i) {
    const float value = x.const_data_ptr<float>()[i];
    if (value < 0) throw std::invalid_argument("a value is negative");
    results[0].mutable_data_ptr<float>()[i] = std::sqrt(value);
    results[1].mutable_data_ptr<float>()[i] = -std::sqrt(value);
  }
}

}  // namespace

EXECUTORCH_AOTI_OPERATOR(cpu, sample, scale, scale)
EXECUTORCH_AOTI_OPERATOR(cpu, sample, scale_by_two, scale_by_two)
EXECUTORCH_AOTI_OPERATOR(cpu, sample, cut, cut)
EXECUTORCH_AOTI_OPERATOR(cpu, sample, mix, mix)
EXECUTORCH_AOTI_OPERATOR(cpu, sample, bump_, bump)
EXECUTORCH_AOTI_OPERATOR(cpu, sample, roots, roots)
