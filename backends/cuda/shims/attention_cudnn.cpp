// cuDNN's fused attention uses instructions that ours does not, and wins on long sequences.
#include <limits>

#include "cuda/shims/attention.h"
#include "cuda/shims/cudnn_graph.h"

namespace executorch_aoti::cuda {
namespace {

using cudnn::Descriptor;
using cudnn::Storage;

// Below this many scores, the gain cannot repay loading cuDNN and compiling its kernel.
constexpr int64_t kFewestScores = 1 << 21;
constexpr int64_t kFewestQueries = 64;

enum AttentionId : int64_t { kQuery, kKey, kValue, kAttended, kScale, kNoScore, kFirstStep };

Descriptor described(int64_t id, const Shape& sizes, DType dtype, Storage storage) {
  return cudnn::tensor(
      id, Tensor::borrow(nullptr, sizes, contiguous_strides(sizes), dtype, Place::kCuda), storage);
}

// Attention step by step, in the one order that cuDNN recognises and fuses.
class Steps {
 public:
  explicit Steps(const Attention& a) : sizes_(a.query.sizes) {
    sizes_.back() = a.key.sizes[2];
    Descriptor scores = between(sizes_);
    multiply(cudnn::tensor(kQuery, a.query), cudnn::tensor(kKey, a.key.transpose(2, 3)), scores);
    scores = apply(CUDNN_POINTWISE_MUL, {scores, scalar(kScale)});
    if (a.causal) {
      const Descriptor row = apply(CUDNN_POINTWISE_GEN_INDEX, {scores}, DType::k_int32, 2);
      const Descriptor column = apply(CUDNN_POINTWISE_GEN_INDEX, {scores}, DType::k_int32, 3);
      const Descriptor visible = apply(CUDNN_POINTWISE_CMP_GE, {row, column}, DType::k_bool);
      scores = apply(CUDNN_POINTWISE_BINARY_SELECT, {scores, scalar(kNoScore), visible});
    }
    const Descriptor top = reduce(CUDNN_REDUCE_TENSOR_MAX, scores);
    scores = apply(CUDNN_POINTWISE_SUB, {scores, top});
    scores = apply(CUDNN_POINTWISE_EXP, {scores});
    const Descriptor total = reduce(CUDNN_REDUCE_TENSOR_ADD, scores);
    // Only training has a use for these two, but cuDNN does not know the pattern without them.
    const Descriptor logarithm = one_for_each_row();
    all.push_back(cudnn::pointwise(CUDNN_POINTWISE_LOG, {total}, logarithm));
    all.push_back(cudnn::pointwise(CUDNN_POINTWISE_ADD, {top, logarithm}, one_for_each_row()));
    const Descriptor weights = between(sizes_, a.query.dtype);
    all.push_back(cudnn::pointwise(CUDNN_POINTWISE_DIV, {scores, total}, weights));
    multiply(weights, cudnn::tensor(kValue, a.value), cudnn::tensor(kAttended, a.out));
  }

  std::vector<Descriptor> all;

 private:
  static Descriptor scalar(AttentionId id) {
    return described(id, {1, 1, 1, 1}, DType::k_float32, Storage::kHostValue);
  }

  Descriptor between(const Shape& sizes, DType dtype = DType::k_float32) {
    return described(next_id_++, sizes, dtype, Storage::kVirtual);
  }

  Descriptor one_for_each_row() { return between({sizes_[0], sizes_[1], sizes_[2], 1}); }

  Descriptor apply(cudnnPointwiseMode_t mode, const std::vector<Descriptor>& operands,
                   DType dtype = DType::k_float32, std::optional<int64_t> axis = std::nullopt) {
    const Descriptor result = between(sizes_, dtype);
    all.push_back(cudnn::pointwise(mode, operands, result, axis ? DType::k_float32 : dtype, axis));
    return result;
  }

  Descriptor reduce(cudnnReduceTensorOp_t how, const Descriptor& rows) {
    const Descriptor result = one_for_each_row();
    Descriptor function(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    function.set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, how);
    all.emplace_back(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, function.finalize())
        .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, rows)
        .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result)
        .finalize();
    return result;
  }

  void multiply(const Descriptor& a, const Descriptor& b, const Descriptor& result) {
    Descriptor function(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    function.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    all.emplace_back(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a)
        .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b)
        .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result)
        .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, function.finalize())
        .finalize();
  }

  Shape sizes_;
  int64_t next_id_ = kFirstStep;
};

void launch(const cudnn::Plan& plan, const Attention& a, void* workspace) {
  float scale = a.scale;
  float no_score = -std::numeric_limits<float>::infinity();
  plan.run({a.query.data(), a.key.data(), a.value.data(), a.out.data(), &scale,
            a.causal ? &no_score : nullptr},
           workspace);
}

std::optional<Kernel<Attention>> choose_for(const Attention& a, Shape key) try {
  const Family<Attention> theirs = [&] {
    // Each is compiled, so only the first that exists takes part.
    const auto first = [all = cudnn::candidates<Attention>(Steps(a).all, {false, true}, launch)] {
      std::optional<Kernel<Attention>> kernel;
      for (size_t i = 0; i < all.size() && !kernel; ++i) kernel = all[i]();
      return kernel;
    };
    return std::vector<Candidate<Attention>>{first};
  };
  const Family<Attention> ours = [] {
    const auto own = [](const Attention& problem, void*) { attend(problem, device().stream()); };
    return std::vector<Candidate<Attention>>{[=] { return Kernel<Attention>{own}; }};
  };
  key.push_back(static_cast<int64_t>(cudnn::version()));
  return choose(a, key, {theirs, ours});
} catch (const Failure&) {
  return std::nullopt;  // cuDNN is not installed or refuses the case, and our kernel takes it.
}

}  // namespace

bool attend_as_tuned(const Attention& a) {
  const int64_t scores = a.query.numel() / a.query.sizes[3] * a.key.sizes[2];
  if (a.mask || !is_half(a.query.dtype) || scores < kFewestScores ||
      a.query.sizes[2] < kFewestQueries)
    return false;
  Shape key{static_cast<int64_t>(a.query.dtype), a.causal};
  for (const Tensor* tensor : {&a.query, &a.key, &a.value}) {
    key.insert(key.end(), tensor->sizes.begin(), tensor->sizes.end());
    key.insert(key.end(), tensor->strides.begin(), tensor->strides.end());
  }
  const auto lock = cudnn::lock();
  // These plans own their compiled kernels, which graphs refer to, so none is ever dropped. Only
  // a model's first run adds any.
  static auto& by_gpu = *new std::map<int, std::map<Shape, std::optional<Kernel<Attention>>>>;
  auto& kernels = by_gpu[device().index()];
  auto found = kernels.find(key);
  if (found == kernels.end() && context().may_tune)
    found = kernels.emplace(key, choose_for(a, key)).first;
  if (found == kernels.end() || !found->second) return false;
  found->second->run(a);
  return true;
}

}  // namespace executorch_aoti::cuda
