// Such a problem waits on memory, not arithmetic. So tiles are small, a block's warps share out the
// depth, and operands go straight from memory to the tensor cores: a lane loads eight neighbours in
// depth from both, and a sum does not mind that the instruction takes them in another order.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/mma.cuh"
#include "cuda/shims/small_product.h"

namespace executorch_aoti::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kLoadsInFlight = 16;

// Past these a vendor's kernel wins, and the kernel's 32-bit arithmetic would not hold.
constexpr int64_t kMostMultiplications = int64_t{1} << 31;
constexpr int64_t kMostElements = int64_t{1} << 29;
constexpr int64_t kLongestDepth = 1 << 16;

// Exact for all depths that are taken, and far quicker than an integer division.
__device__ int divide(int value, float inverse) { return int((value + 0.5f) * inverse); }

template <class T, int kRowTiles, int kColumnTiles>
__global__ void __launch_bounds__(32 * kWarps, 2) multiply_small(const SmallProduct p, int split) {
  using Four = Packet<T, 4>;
  constexpr int kRows = 16 * kRowTiles, kColumns = 8 * kColumnTiles;
  constexpr int kSteps = kLoadsInFlight / (2 * kRowTiles + kColumnTiles);
  __shared__ alignas(16) float partial[kWarps][kRows][kColumns + 8];

  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, block_rows = kWarps / split * kRows;
  const int first_row = blockIdx.y * block_rows, first_column = blockIdx.x * kColumns;
  const int depth = p.y.taps * p.x.taps * p.channels;
  const auto weights_of = [&](int column) {
    return static_cast<const T*>(p.weight) + min(column, p.columns - 1) * p.weight_step;
  };
  if (blockIdx.y == 0 && threadIdx.x < kColumns) {
    prefetch_to_l2(weights_of(first_column + threadIdx.x), depth * sizeof(T));
  }

  int tops[2 * kRowTiles], lefts[2 * kRowTiles], corners[2 * kRowTiles];
#pragma unroll
  for (int r = 0; r < 2 * kRowTiles; ++r) {
    const int row = first_row + warp / split * kRows + 8 * r + lane / 4;
    const int line = row / p.x.out_size, batch = line / p.y.out_size;
    tops[r] = row < p.rows ? line % p.y.out_size * p.y.stride - p.y.padding : p.y.size;
    lefts[r] = row % p.x.out_size * p.x.stride - p.x.padding;
    corners[r] = (batch * p.y.size + tops[r]) * p.x.size + lefts[r];
  }
  const float per_channel = 1.0f / p.channels, per_tap = 1.0f / p.x.taps;
  await_earlier_kernels();

  // Each thread stores four columns at a time. What it adds to the first four loads meanwhile.
  struct Output {
    int row, column;
    bool exists;
    Four bias, residual;
  };
  const auto output = [&](int i) {
    Output out{i / (kColumns / 4), i % (kColumns / 4) * 4};
    const int row = first_row + out.row, column = first_column + out.column;
    out.exists = out.row < block_rows && row < p.rows && column < p.columns;
    if (out.exists && p.bias) out.bias = static_cast<const Four*>(p.bias)[column / 4];
    if (out.exists && p.residual) {
      out.residual = static_cast<const Four*>(p.residual)[(row * p.out_step + column) / 4];
    }
    return out;
  };
  Output next = output(threadIdx.x);

  float sums[kRowTiles][kColumnTiles][4] = {};
  for (int start = warp % split * 32; start < depth; start += kSteps * split * 32) {
    uint4 a[kSteps][2 * kRowTiles] = {}, b[kSteps][kColumnTiles] = {};
#pragma unroll
    for (int s = 0; s < kSteps; ++s) {
      const int k = start + s * split * 32 + lane % 4 * 8;
      const int tap = divide(k, per_channel), tap_y = divide(tap, per_tap);
      const int down = tap_y * p.y.dilation, right = (tap - tap_y * p.x.taps) * p.x.dilation;
      const T* channel = static_cast<const T*>(p.image) + (k - tap * p.channels);
#pragma unroll
      for (int c = 0; c < kColumnTiles; ++c) {
        const T* from = weights_of(first_column + 8 * c + lane / 4) + k;
        if (k < depth) b[s][c] = *reinterpret_cast<const uint4*>(from);
      }
#pragma unroll
      for (int r = 0; r < 2 * kRowTiles; ++r) {
        if (k < depth && unsigned(tops[r] + down) < p.y.size &&
            unsigned(lefts[r] + right) < p.x.size) {
          const int pixel = corners[r] + down * p.x.size + right;
          a[s][r] = *reinterpret_cast<const uint4*>(channel + pixel * p.pixel_step);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kSteps * kRowTiles * kColumnTiles; ++i) {
      const int s = i / (kRowTiles * kColumnTiles), r = i / kColumnTiles % kRowTiles;
      const uint4 &upper = a[s][2 * r], &lower = a[s][2 * r + 1], &right = b[s][i % kColumnTiles];
      float (&sum)[4] = sums[r][i % kColumnTiles];
      multiply_add<T>(sum, {upper.x, lower.x, upper.y, lower.y}, right.x, right.y);
      multiply_add<T>(sum, {upper.z, lower.z, upper.w, lower.w}, right.z, right.w);
    }
  }

#pragma unroll
  for (int i = 0; i < 2 * kRowTiles * kColumnTiles; ++i) {
    const int r = i / kColumnTiles, c = i % kColumnTiles;
    const float* pair = &sums[r / 2][c][r % 2 * 2];
    reinterpret_cast<float2&>(partial[warp][8 * r + lane / 4][8 * c + lane % 4 * 2]) = {pair[0],
                                                                                        pair[1]};
  }
  __syncthreads();
  for (int i = threadIdx.x; next.exists; i += 32 * kWarps) {
    const Output out = next;
    next = output(i + 32 * kWarps);
    Packet<float, 4> total = {};
    for (int share = 0; share < split; ++share) {
      const auto part = reinterpret_cast<const Packet<float, 4>&>(
          partial[out.row / kRows * split + share][out.row % kRows][out.column]);
#pragma unroll
      for (int c = 0; c < 4; ++c) total.values[c] += part.values[c];
    }
    Four result;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const float sum = total.values[c] + float(out.bias.values[c]) + float(out.residual.values[c]);
      result.values[c] = T(ops::activate(sum, p.activation));
    }
    const int at = (first_row + out.row) * p.out_step + first_column + out.column;
    static_cast<Four*>(p.out)[at / 4] = result;
  }
}

template <class T>
auto kernel_for(SmallProduct::Tiling tiling) {
  return tiling.row_tiles == 2      ? multiply_small<T, 2, 4>
         : tiling.column_tiles == 4 ? multiply_small<T, 1, 4>
         : tiling.column_tiles == 2 ? multiply_small<T, 1, 2>
                                    : multiply_small<T, 1, 1>;
}

dim3 blocks_for(const SmallProduct& p, SmallProduct::Tiling tiling) {
  return dim3((p.columns - 1) / (8 * tiling.column_tiles) + 1,
              (p.rows - 1) / (16 * tiling.row_tiles * kWarps / tiling.split) + 1);
}

bool fits(const Tensor& out, const Tensor& image, const Tensor& weight, int64_t depth,
          const void* bias, const void* residual) {
  const auto is_small = [](const Tensor& t) {
    return span_bytes(t.sizes, t.strides, t.dtype) / size_of(t.dtype) <= kMostElements;
  };
  return is_half(out.dtype) && out.sizes.back() % 4 == 0 && depth <= kLongestDepth &&
         out.numel() <= kMostMultiplications / depth && is_small(out) && is_small(image) &&
         is_small(weight) && is_aligned(image.data(), 16) && is_aligned(weight.data(), 16) &&
         is_aligned(out.data(), 8) && is_aligned(bias, 8) && is_aligned(residual, 8);
}

}  // namespace

std::optional<SmallProduct> SmallProduct::of(const ops::Matrix& out, const ops::Matrix& a,
                                             const ops::Matrix& b, const void* bias,
                                             const void* residual) {
  if (out.batches() > 1 || a.transposed || !b.transposed || a.columns() % 8 || a.leading % 8 ||
      b.leading % 8 || out.leading % 4 ||
      !fits(out.tensor, a.tensor, b.tensor, a.columns(), bias, residual)) {
    return std::nullopt;
  }
  return SmallProduct{a.tensor.data(),
                      b.tensor.data(),
                      bias,
                      residual,
                      out.tensor.data(),
                      out.tensor.dtype,
                      ops::Activation::kNone,
                      int(out.rows()),
                      int(out.columns()),
                      int(a.columns()),
                      int(a.leading),
                      int(b.leading),
                      int(out.leading)};
}

std::optional<SmallProduct> SmallProduct::of(const Tensor& out, const ops::Convolution& conv,
                                             const void* bias, const void* residual) {
  const int64_t columns = out.sizes.back(), channels = conv.input.sizes.back();
  const int64_t depth = conv.weight.numel() / columns;
  if (conv.stride.size() != 2 || conv.groups != 1 || channels % 8 || depth == 0 ||
      !fits(out, conv.input, conv.weight, depth, bias, residual)) {
    return std::nullopt;
  }
  return SmallProduct{conv.input.data(),
                      conv.weight.data(),
                      bias,
                      residual,
                      out.data(),
                      out.dtype,
                      conv.activation,
                      int(out.numel() / columns),
                      int(columns),
                      int(channels),
                      int(channels),
                      int(depth),
                      int(columns),
                      conv.axis(0),
                      conv.axis(1)};
}

std::vector<SmallProduct::Tiling> SmallProduct::tilings() const {
  std::vector<Tiling> found;
  if (!has_tensor_cores()) return found;
  for (Tiling tiling : {Tiling{1, 1}, Tiling{1, 2}, Tiling{1, 4}, Tiling{2, 4}}) {
    for (tiling.split = kWarps; tiling.split > 0; tiling.split /= 2) {
      const dim3 blocks = blocks_for(*this, tiling);
      const bool has_idle_warps = 8 * tiling.row_tiles * kWarps / tiling.split >= max(rows, 9);
      const bool too_many_waves = blocks.y > 1 && int64_t{blocks.x} * blocks.y > 1024;
      if (!has_idle_warps && !too_many_waves) found.push_back(tiling);
    }
  }
  // Round trips to memory, one after another, and then the loads that all blocks make together.
  const int64_t depth = weights() / columns, slots = 2 * processors();
  const auto cost = [&](Tiling tiling) {
    const dim3 grid = blocks_for(*this, tiling);
    const int64_t blocks = int64_t{grid.x} * grid.y,
                  loads = 2 * tiling.row_tiles + tiling.column_tiles;
    const int64_t steps = (depth - 1) / (32 * tiling.split) + 1;
    return std::pair(((blocks - 1) / slots + 1) * ((steps - 1) / (kLoadsInFlight / loads) + 2),
                     blocks * steps * loads);
  };
  std::stable_sort(found.begin(), found.end(),
                   [&](Tiling a, Tiling b) { return cost(a) < cost(b); });
  return found;
}

void SmallProduct::run(Tiling tiling, void* stream) const {
  launch(
      dtype == DType::k_bfloat16 ? kernel_for<__nv_bfloat16>(tiling) : kernel_for<__half>(tiling),
      blocks_for(*this, tiling), 32 * kWarps, stream, *this, tiling.split);
}

}  // namespace executorch_aoti::cuda
