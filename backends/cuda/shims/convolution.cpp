// Convolutions on cuDNN, fused with their epilogue or followed by our kernel for it, or on our
// kernel for small products: whichever measures fastest.
#include <algorithm>
#include <variant>

#include "cuda/shims/aligned.h"
#include "cuda/shims/cudnn_graph.h"
#include "cuda/shims/declarations.h"
#include "cuda/shims/epilogue.h"
#include "cuda/shims/small_product.h"

namespace executorch_aoti::cuda {
namespace {

using cudnn::Descriptor;
using cudnn::Storage;

constexpr size_t kCandidates = 10;

enum Id : int64_t { kInput, kWeight, kOutput, kBias, kResidual, kFirstVirtual };

// cuDNN lists channels second, whatever their place in memory.
Tensor channels_second(const Shape& sizes, DType dtype) {
  Tensor layout = Tensor::borrow(nullptr, sizes, contiguous_strides(sizes), dtype, Place::kCuda);
  std::rotate(layout.sizes.begin() + 1, layout.sizes.end() - 1, layout.sizes.end());
  std::rotate(layout.strides.begin() + 1, layout.strides.end() - 1, layout.strides.end());
  return layout;
}

struct Problem {
  const ops::Convolution& conv;
  Tensor out;
  void* bias;
  void* residual;

  bool has_epilogue() const { return bias || residual || conv.relu; }
  DType math() const { return out.dtype == DType::k_float64 ? out.dtype : DType::k_float32; }

  std::optional<SmallProduct> as_small() const {
    return SmallProduct::of(out, conv, bias, residual);
  }

  Shape key() const {
    Shape key{device().index(), static_cast<int64_t>(out.dtype), !bias, !residual, conv.relu};
    for (const Shape* part :
         {&conv.input.sizes, &conv.weight.sizes, &conv.stride, &conv.padding, &conv.dilation}) {
      key.insert(key.end(), part->begin(), part->end());
    }
    return key;
  }
};

Descriptor convolution_step(const Problem& problem, const Descriptor& result) {
  const ops::Convolution& conv = problem.conv;
  const auto operand = [](Id id, const Tensor& tensor) {
    return cudnn::tensor(id, channels_second(tensor.sizes, tensor.dtype));
  };
  Descriptor geometry(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  geometry
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn::data_type(problem.math()))
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Shape{static_cast<int64_t>(conv.stride.size())})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, conv.padding)
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, conv.padding)
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, conv.dilation)
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, conv.stride)
      .finalize();
  Descriptor step(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
  step.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, operand(kInput, conv.input))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, operand(kWeight, conv.weight))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, result)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, geometry);
  const auto factor = [&](cudnnBackendAttributeName_t name, float value) {
    problem.math() == DType::k_float64 ? step.set(name, CUDNN_TYPE_DOUBLE, double{value})
                                       : step.set(name, CUDNN_TYPE_FLOAT, value);
  };
  factor(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1);
  factor(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0);
  return step.finalize();
}

// Adds `addend`, or without one applies ReLU.
Descriptor pointwise_step(const Descriptor& input, const std::optional<Descriptor>& addend,
                          const Descriptor& result) {
  Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  function
      .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE,
           addend ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  if (!addend) {
    // By default its ReLU turns NaN into zero, which torch's does not.
    function.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION,
                 CUDNN_PROPAGATE_NAN);
  }
  function.finalize();
  Descriptor step(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  step.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, input)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result);
  if (addend) step.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *addend);
  return step.finalize();
}

// In the order that cuDNN's precompiled kernels have: residual, bias, ReLU.
std::vector<Descriptor> fused_steps(const Problem& problem) {
  const Tensor& out = problem.out;
  Shape bias_sizes(out.sizes.size(), 1);
  bias_sizes.back() = out.sizes.back();
  std::vector<std::optional<Descriptor>> addends;
  if (problem.residual)
    addends.push_back(cudnn::tensor(kResidual, channels_second(out.sizes, out.dtype)));
  if (problem.bias) addends.push_back(cudnn::tensor(kBias, channels_second(bias_sizes, out.dtype)));
  if (problem.conv.relu) addends.emplace_back();

  std::vector<Descriptor> results;
  for (size_t i = 0; i < addends.size(); ++i) {
    results.push_back(cudnn::tensor(kFirstVirtual + i, channels_second(out.sizes, DType::k_float32),
                                    Storage::kVirtual));
  }
  results.push_back(cudnn::tensor(kOutput, channels_second(out.sizes, out.dtype)));
  std::vector<Descriptor> steps{convolution_step(problem, results[0])};
  for (size_t i = 0; i < addends.size(); ++i) {
    steps.push_back(pointwise_step(results[i], addends[i], results[i + 1]));
  }
  return steps;
}

struct Candidate {
  std::variant<cudnn::Plan, SmallProduct::Tiling> kernel;
  bool fused;

  size_t workspace_bytes() const {
    const auto* plan = std::get_if<cudnn::Plan>(&kernel);
    return plan ? plan->workspace_bytes() : 0;
  }

  void run(const Problem& problem, void* workspace) const {
    if (const auto* tiling = std::get_if<SmallProduct::Tiling>(&kernel)) {
      return problem.as_small().value().run(*tiling, device().stream());
    }
    std::get<cudnn::Plan>(kernel).run(
        {problem.conv.input.data(), problem.conv.weight.data(), problem.out.data(),
         fused ? problem.bias : nullptr, fused ? problem.residual : nullptr},
        workspace);
    if (fused || !problem.has_epilogue()) return;
    apply_epilogue(problem.out, problem.bias, problem.residual, problem.conv.relu,
                   device().stream());
  }
};

Candidate choose(const Problem& problem) {
  const Tensor& out = problem.out;
  const cudnn::Wanted wanted{context().may_tune ? kCandidates : 1, out.dtype == DType::k_float32,
                             false};
  std::vector<Candidate> candidates;
  const Descriptor plain =
      convolution_step(problem, cudnn::tensor(kOutput, channels_second(out.sizes, out.dtype)));
  for (auto& plan : cudnn::make_plans({plain}, wanted)) candidates.push_back({plan, false});
  if (candidates.empty()) {
    blame_a_full_gpu("planning a convolution");
    AOTI_FAIL(NotSupported, "cuDNN has no kernel to convolve ", to_string(problem.conv.input.sizes),
              " with ", to_string(problem.conv.weight.sizes),
              ". Check that all of its libraries are installed");
  }
  // A fused kernel can be far slower than the two, so it is taken only on a measurement.
  if (context().may_tune && problem.has_epilogue() && out.dtype != DType::k_float64) {
    for (auto& plan : cudnn::make_plans(fused_steps(problem), wanted))
      candidates.push_back({plan, true});
  }
  if (const auto small = problem.as_small(); small && context().may_tune) {
    for (const auto& tiling : small->tilings()) candidates.push_back({tiling, true});
  }
  return fastest_of(candidates, &Candidate::workspace_bytes,
                    [&](const Candidate& each, void* workspace) { each.run(problem, workspace); });
}

Tensor convolve(ops::Convolution conv) {
  const Tensor out = device().empty(conv.output_sizes(), conv.input.dtype);
  if (out.numel() == 0) return out;
  conv.input = aligned(conv.input);
  conv.weight = aligned(conv.weight, out.dtype);
  const Tensor bias = conv.bias ? aligned(*conv.bias, out.dtype) : Tensor{};
  const Tensor residual = conv.residual ? aligned(*conv.residual, out.dtype) : Tensor{};
  const Problem problem{conv, out, bias.data(), residual.data()};

  const auto lock = cudnn::lock();
  static auto& plans = *new PlanCache<Candidate>;
  const Candidate& chosen = plans.get(problem.key(), [&] { return choose(problem); });
  chosen.run(problem, device().scratch(chosen.workspace_bytes()).get());
  return out;
}

}  // namespace
}  // namespace executorch_aoti::cuda

AOTI_CONVOLUTION_SHIM(aoti_torch_cuda_convolution_nhwc, cuda::convolve)
