// Products and convolutions that are too small for a vendor's tiles to fill the GPU, as at batch 1.
#pragma once

#include <optional>

#include "cuda/shims/tuning.h"
#include "ops/convolution.h"
#include "ops/matrix.h"

namespace executorch_aoti::cuda {

// out = activation(patches(image) weight' + bias + residual). A plain product has patches of one
// pixel.
struct SmallProduct {
  // A block's tile is 16 x `row_tiles` by 8 x `column_tiles`, and `split` warps share its depth.
  struct Tiling {
    int row_tiles, column_tiles, split = 1;
  };

  // Null where the kernel does not take the case. `residual` is laid out as `out` is.
  static std::optional<SmallProduct> of(const ops::Matrix& out, const ops::Matrix& a,
                                        const ops::Matrix& b, const void* bias,
                                        const void* residual);
  static std::optional<SmallProduct> of(const Tensor& out, const ops::Convolution& conv,
                                        const void* bias, const void* residual);

  // Those that are worth timing on the present GPU, the likeliest first.
  std::vector<Tiling> tilings() const;
  void run(Tiling tiling, void* stream) const;

  int64_t weights() const { return int64_t{columns} * y.taps * x.taps * channels; }

  const void* image;   // [batch][y][x][channels], with pixels `pixel_step` apart.
  const void* weight;  // [columns][y taps][x taps][channels], with columns `weight_step` apart.
  const void* bias;
  const void* residual;
  void* out;  // [rows][columns], with rows `out_step` apart.
  DType dtype;
  ops::Activation activation;
  int rows, columns, channels, pixel_step, weight_step, out_step;
  ops::Axis y = {}, x = {};
};

// A vendor's families with ours, for a problem that has a `small`: ours first where it is the
// likelier, and alone where a vendor's library would not repay its start.
template <class Problem>
std::vector<Family<Problem>> with_small_products(const Problem& problem,
                                                 std::vector<Family<Problem>> families) {
  constexpr int64_t kMostMultiplicationsToLead = 1 << 27, kMostWeightsAlone = 1 << 21;
  if (!problem.small) return families;
  std::vector<Candidate<Problem>> ours;
  for (const auto& tiling : problem.small->tilings()) {
    const auto launch = [=](const Problem& each, void*) {
      each.small.value().run(tiling, device().stream());
    };
    ours.push_back([=] { return Kernel<Problem>{launch}; });
  }
  const int64_t weights = problem.small->weights(), work = weights * problem.small->rows;
  if (!ours.empty() && work <= kMostMultiplicationsToLead / 4 && weights <= kMostWeightsAlone)
    families.clear();
  families.insert(work <= kMostMultiplicationsToLead ? families.begin() : families.end(),
                  [=] { return ours; });
  return families;
}

}  // namespace executorch_aoti::cuda
