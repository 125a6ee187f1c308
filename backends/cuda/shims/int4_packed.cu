// aten::_weight_int4pack_mm: bfloat16 activations times int4 weights in torch's tile-packed layout.
//
// The weights are int32 [columns / 8][depth / (32 * words)][32 lanes][words]. A lane's word holds
// its share of two 16x8 tensor-core tiles, so weights go from memory to the instruction with no
// shuffling: nibbles i and i + 4 are the pair for register i. A weight is (q - 8) * scale + zero,
// with those two from bfloat16 [depth / group][columns][2].
#include "cuda/kernels/few_rows.cuh"
#include "cuda/shims/declarations.h"
#include "ops/aligned.h"

namespace executorch_aoti::cuda {
namespace {

constexpr int kPackedWarps = 8;
constexpr int kTiles = 4;

struct PackedProduct {
  const __nv_bfloat16* x;
  const uint32_t* weights;
  const __nv_bfloat162* scales_and_zeros;
  __nv_bfloat16* out;
  int rows, depth, columns, group_shift;
};

__device__ uint32_t dequantize([[maybe_unused]] uint32_t nibbles, __nv_bfloat162 scale_and_zero) {
#if __CUDA_ARCH__ >= 800
  const __nv_bfloat162 centred =
      nibbles_of<__nv_bfloat16>(nibbles) - __float2bfloat162_rn(kNibbleOffset<__nv_bfloat16> + 8);
  scale_and_zero =
      __hfma2(centred, __low2bfloat162(scale_and_zero), __high2bfloat162(scale_and_zero));
#endif
  return reinterpret_cast<const uint32_t&>(scale_and_zero);
}

// For few_rows.cuh, where the instruction's first operand is two tiles.
template <int kWords>
struct TilePairs {
  struct Codes {
    Packet<uint32_t, kWords> words[2];
    __nv_bfloat162 factors[2][kWords];
  };
  static constexpr int kChunks = kWords;

  PackedProduct p;

  __host__ __device__ int steps() const { return p.depth / (32 * kWords); }
  __device__ int tile_of(int column, int half) const {
    return min(column / 8 + half, p.columns / 8 - 1);
  }

  __device__ Codes load(int column, int step, int lane) const {
    const auto* words =
        reinterpret_cast<const Packet<uint32_t, kWords>*>(p.weights) + 32 * step + lane;
    Codes codes;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int tile = tile_of(column, half);
      codes.words[half] = words[int64_t{tile} * steps() * 32];
#pragma unroll
      for (int w = 0; w < kWords; ++w) {
        const int group = (step * kWords + w) * 32 >> p.group_shift;
        codes.factors[half][w] = p.scales_and_zeros[group * p.columns + 8 * tile + lane / 4];
      }
    }
    return codes;
  }

  __device__ uint4 values(const __nv_bfloat16* row, int step, int lane, int chunk) const {
    const auto* at = reinterpret_cast<const uint32_t*>(row + (step * kWords + chunk) * 32);
    return {at[lane % 4], at[lane % 4 + 4], at[lane % 4 + 8], at[lane % 4 + 12]};
  }

  __device__ uint32_t pair(const Codes& codes, int half, int n) const {
    return dequantize(codes.words[half].values[n / 4] >> n % 4 * 4, codes.factors[half][n / 4]);
  }
};

// Many rows. A block has 16 of them and `kTiles` tiles of 8 columns. Its warps share out the depth.
template <int kWords>
__global__ void __launch_bounds__(32 * kPackedWarps) multiply_packed(const PackedProduct p) {
  __shared__ float partial[kPackedWarps][kTiles][16][8];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, pair = 2 * (lane % 4);
  const int first_row = 16 * blockIdx.y, first_tile = kTiles * blockIdx.x;
  const int steps = p.depth / (32 * kWords);
  await_earlier_kernels();

  float sums[kTiles][4] = {};
  for (int step = warp; step < steps; step += kPackedWarps) {
    // Nothing branches, so all these loads are in flight at once.
    Packet<uint32_t, kWords> words[kTiles];
    __nv_bfloat162 factors[kWords][kTiles];
    uint32_t a[kWords][2][4];
#pragma unroll
    for (int w = 0; w < kWords; ++w) {
      const int k = (step * kWords + w) * 32;
#pragma unroll
      for (int t = 0; t < kTiles; ++t) {
        const int tile = min(first_tile + t, p.columns / 8 - 1);
        if (w == 0) {
          words[t] = reinterpret_cast<const Packet<uint32_t, kWords>*>(
              p.weights)[(int64_t{tile} * steps + step) * 32 + lane];
        }
        factors[w][t] =
            p.scales_and_zeros[int64_t{k >> p.group_shift} * p.columns + 8 * tile + lane / 4];
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int row = first_row + lane / 4 + i % 2 * 8;
        const auto* at = p.x + int64_t{row} * p.depth + k + i / 2 * 8 + pair;
        a[w][i / 4][i % 4] = row < p.rows ? *reinterpret_cast<const uint32_t*>(at) : 0;
      }
    }
#pragma unroll
    for (int i = 0; i < kWords * kTiles; ++i) {
      const int w = i / kTiles, t = i % kTiles;
      const uint32_t word = words[t].values[w];
      const auto weights = [&](int nibble) {
        return dequantize(word >> 4 * nibble, factors[w][t]);
      };
      multiply_add<__nv_bfloat16>(sums[t], a[w][0], weights(0), weights(1));
      multiply_add<__nv_bfloat16>(sums[t], a[w][1], weights(2), weights(3));
    }
  }

#pragma unroll
  for (int i = 0; i < 4 * kTiles; ++i) {
    partial[warp][i / 4][lane / 4 + i % 4 / 2 * 8][pair + i % 2] = sums[i / 4][i % 4];
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kTiles * 128; i += 32 * kPackedWarps) {
    const int row = i / (8 * kTiles), column = i % (8 * kTiles);
    if (first_row + row >= p.rows || 8 * first_tile + column >= p.columns) continue;
    float sum = 0;
    for (int w = 0; w < kPackedWarps; ++w) sum += partial[w][column / 8][row][column % 8];
    p.out[int64_t{first_row + row} * p.columns + 8 * first_tile + column] = __float2bfloat16(sum);
  }
}

template <int kWords>
void multiply_words(const PackedProduct& p) {
  const dim3 blocks((p.columns / 8 - 1) / kTiles + 1, (p.rows - 1) / 16 + 1);
  // Wide blocks reuse each load of the activations, once there are enough to fill the GPU.
  if (p.rows > 8 && blocks.x * blocks.y >= 256)
    return launch(multiply_packed<kWords>, blocks, 32 * kPackedWarps, device().stream(), p);
  const bool is_constant =
      context().is_constant(p.weights) && context().is_constant(p.scales_and_zeros);
  multiply_few_rows<1>(TilePairs<kWords>{p},
                       FewRows<__nv_bfloat16>{p.x, p.out, p.rows, p.depth, p.columns, is_constant},
                       (p.rows - 1) / 8 + 1, device().stream());
}

Tensor multiply_by_packed(const Tensor& x, const Tensor& weights, int64_t group,
                          const Tensor& factors) {
  AOTI_CHECK(x.dim() == 2 && x.dtype == DType::k_bfloat16 && weights.dim() == 4 &&
                 weights.dtype == DType::k_int32 && factors.dtype == DType::k_bfloat16,
             NotSupported, "_weight_int4pack_mm takes bfloat16 and tile-packed int32 weights");
  const int64_t words = weights.sizes[3], depth = x.sizes[1], columns = 8 * weights.sizes[0];
  int shift = 5;
  while (shift < 8 && group != 1 << shift) ++shift;
  AOTI_CHECK((words == 1 || words == 2 || words == 4) && depth == weights.sizes[1] * 32 * words &&
                 group == 1 << shift &&
                 factors.numel() == (depth + group - 1) / group * columns * 2,
             InvalidArgument, "_weight_int4pack_mm: the shapes and the group size do not agree");
  const Tensor out = device().empty({x.sizes[0], columns}, x.dtype);
  if (out.numel() == 0) return out;
  const PackedProduct p{x.data<__nv_bfloat16>(),        weights.data<uint32_t>(),
                        factors.data<__nv_bfloat162>(), out.data<__nv_bfloat16>(),
                        static_cast<int>(x.sizes[0]),   static_cast<int>(depth),
                        static_cast<int>(columns),      shift};
  AOTI_CHECK(has_tensor_cores(), NotSupported, "int4 weights need a GPU of sm_80 or later");
  AOTI_CHECK(depth > 0 && factors.numel() <= INT32_MAX, NotSupported,
             "_weight_int4pack_mm cannot take weights of ", to_string(weights.sizes));
  for_each_part(p, 16,
                words == 1   ? multiply_words<1>
                : words == 2 ? multiply_words<2>
                             : multiply_words<4>);
  return out;
}

}  // namespace
}  // namespace executorch_aoti::cuda

using namespace executorch_aoti;
using namespace executorch_aoti::cuda;

AOTITorchError aoti_torch_cuda__weight_int4pack_mm(AtenTensorHandle x, AtenTensorHandle weights,
                                                   int64_t group, AtenTensorHandle scales_and_zeros,
                                                   AtenTensorHandle* result) {
  return shim([&] {
    *result = new_handle(multiply_by_packed(aligned(tensor_of(x)), aligned(tensor_of(weights)),
                                            group, aligned(tensor_of(scales_and_zeros))));
  });
}
