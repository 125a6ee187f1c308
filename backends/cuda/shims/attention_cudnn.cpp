// cuDNN's fused attention uses instructions that ours does not, and wins on long sequences.
#include "common/shim.h"
#include "cuda/shims/attention.h"
#include "cuda/shims/cudnn_graph.h"

namespace executorch_aoti::cuda {

#if CUDNN_VERSION >= 91300
namespace {

// Below this many scores, the gain cannot repay loading cuDNN and compiling its kernel.
constexpr int64_t kFewestScores = 1 << 21;
constexpr size_t kFirstVersion = 91300;

void run(const cudnn::Plan& plan, const Attention& a, void* workspace) {
  float scale = a.scale;
  plan.run({a.query.data(), a.key.data(), a.value.data(), a.out.data(), &scale}, workspace);
}

std::optional<cudnn::Plan> choose(const Attention& a) try {
  if (cudnn::version() < kFirstVersion) return std::nullopt;
  const Tensor scalar =
      Tensor::borrow(nullptr, {1, 1, 1, 1}, {1, 1, 1, 1}, DType::k_float32, Place::kHost);
  cudnn::Descriptor step(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR);
  step.set(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, cudnn::tensor(0, a.query))
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, cudnn::tensor(1, a.key))
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, cudnn::tensor(2, a.value))
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, cudnn::tensor(3, a.out))
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC,
           cudnn::tensor(4, scalar, cudnn::Storage::kHostValue))
      .finalize();
  const auto plans = cudnn::make_plans({step}, {1, false, true});
  if (plans.empty()) return std::nullopt;
  const Memory workspace = device().allocate(plans[0].workspace_bytes());
  const size_t winner = fastest(2, [&](size_t i) {
    i == 0 ? attend(a, device().stream()) : run(plans[0], a, workspace.get());
  });
  return winner == 0 ? std::nullopt : std::optional(plans[0]);
} catch (const Failure&) {
  return std::nullopt;  // cuDNN is not installed or refuses the case, and our kernel takes it.
}

}  // namespace

bool attend_with_cudnn(const Attention& a) {
  const int64_t scores = a.query.numel() / a.query.sizes[3] * a.key.sizes[2];
  if (a.mask || a.causal || !is_half(a.query.dtype) || scores < kFewestScores) return false;
  Shape key{device().index(), static_cast<int64_t>(a.query.dtype)};
  for (const Tensor* tensor : {&a.query, &a.key, &a.value}) {
    key.insert(key.end(), tensor->sizes.begin(), tensor->sizes.end());
    key.insert(key.end(), tensor->strides.begin(), tensor->strides.end());
  }
  const auto lock = cudnn::lock();
  // These plans own their compiled kernels, which graphs refer to, so none is ever dropped. Only
  // a model's first run adds any.
  static auto& plans = *new std::map<Shape, std::optional<cudnn::Plan>>;
  auto found = plans.find(key);
  if (found == plans.end() && context().may_tune) found = plans.emplace(key, choose(a)).first;
  if (found == plans.end() || !found->second) return false;
  run(*found->second, a, device().scratch(found->second->workspace_bytes()).get());
  return true;
}
#else
bool attend_with_cudnn(const Attention&) { return false; }
#endif

}  // namespace executorch_aoti::cuda
