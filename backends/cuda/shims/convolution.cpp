// Convolutions on cuDNN, fused with their epilogue or followed by our kernel for it, or on our
// kernel for small products: whichever measures fastest.
#include <algorithm>

#include "cuda/shims/cudnn_graph.h"
#include "cuda/shims/declarations.h"
#include "cuda/shims/epilogue.h"
#include "cuda/shims/small_product.h"
#include "ops/aligned.h"

namespace executorch_aoti::cuda {
namespace {

using cudnn::Descriptor;
using cudnn::Storage;
using ops::Activation;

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
  std::optional<SmallProduct> small = SmallProduct::of(out, conv, bias, residual);

  bool has_epilogue() const { return bias || residual || conv.activation != Activation::kNone; }
  bool is_exact_float32() const { return out.dtype == DType::k_float32 && !device().allows_tf32; }
  DType math() const { return out.dtype == DType::k_float64 ? out.dtype : DType::k_float32; }

  Shape key() const {
    Shape key{static_cast<int64_t>(out.dtype), is_exact_float32(), !bias, !residual,
              static_cast<int64_t>(conv.activation)};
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

// In the order that cuDNN's precompiled kernels have: residual, bias, ReLU.
std::vector<Descriptor> fused_steps(const Problem& problem) {
  const Tensor& out = problem.out;
  Shape bias_sizes(out.sizes.size(), 1);
  bias_sizes.back() = out.sizes.back();
  std::vector<std::optional<Descriptor>> addends;
  if (problem.residual)
    addends.push_back(cudnn::tensor(kResidual, channels_second(out.sizes, out.dtype)));
  if (problem.bias) addends.push_back(cudnn::tensor(kBias, channels_second(bias_sizes, out.dtype)));
  if (problem.conv.activation == Activation::kRelu) addends.emplace_back();

  std::vector<Descriptor> results;
  for (size_t i = 0; i < addends.size(); ++i) {
    results.push_back(cudnn::tensor(kFirstVirtual + i, channels_second(out.sizes, DType::k_float32),
                                    Storage::kVirtual));
  }
  results.push_back(cudnn::tensor(kOutput, channels_second(out.sizes, out.dtype)));
  std::vector<Descriptor> steps{convolution_step(problem, results[0])};
  for (size_t i = 0; i < addends.size(); ++i) {
    steps.push_back(
        addends[i]
            ? cudnn::pointwise(CUDNN_POINTWISE_ADD, {results[i], *addends[i]}, results[i + 1])
            : cudnn::pointwise(CUDNN_POINTWISE_RELU_FWD, {results[i]}, results[i + 1]));
  }
  return steps;
}

void launch_fused(const cudnn::Plan& plan, const Problem& p, void* workspace) {
  plan.run({p.conv.input.data(), p.conv.weight.data(), p.out.data(), p.bias, p.residual},
           workspace);
}

void launch_apart(const cudnn::Plan& plan, const Problem& p, void* workspace) {
  plan.run({p.conv.input.data(), p.conv.weight.data(), p.out.data()}, workspace);
  if (p.has_epilogue())
    apply_epilogue(p.out, p.bias, p.residual, p.conv.activation, device().stream());
}

Kernel<Problem> choose_for(const Problem& problem) {
  const Tensor& out = problem.out;
  const cudnn::Wanted wanted{problem.is_exact_float32(), false};
  std::vector<Family<Problem>> families{[&] {
    const Descriptor result = cudnn::tensor(kOutput, channels_second(out.sizes, out.dtype));
    return cudnn::candidates<Problem>({convolution_step(problem, result)}, wanted, launch_apart);
  }};
  // A fused kernel can be far slower than the two, so it is taken only on a measurement.
  if (problem.has_epilogue() && problem.conv.activation <= Activation::kRelu &&
      out.dtype != DType::k_float64) {
    families.push_back(
        [&] { return cudnn::candidates<Problem>(fused_steps(problem), wanted, launch_fused); });
  }
  Shape key = problem.key();
  key.push_back(static_cast<int64_t>(cudnn::version()));
  if (auto kernel = choose(problem, key, with_small_products(problem, families))) return *kernel;
  blame_a_full_gpu("planning a convolution");
  AOTI_FAIL(NotSupported, "cuDNN has no kernel to convolve ", to_string(problem.conv.input.sizes),
            " with ", to_string(problem.conv.weight.sizes),
            ". Check that all of its libraries are installed");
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
  static auto& kernels = *new ChosenKernels<Problem>;
  kernels.get(problem.key(), [&] { return choose_for(problem); }).run(problem);
  return out;
}

}  // namespace
}  // namespace executorch_aoti::cuda

AOTI_CONVOLUTION_SHIM(aoti_torch_cuda_convolution_nhwc, cuda::convolve)
AOTI_CONVOLUTION_SHIM(aoti_torch_cuda_fused_convolution, cuda::convolve)
