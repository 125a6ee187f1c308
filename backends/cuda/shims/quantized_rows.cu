// ExecuTorch 1.5's products of a few bfloat16 rows with weights of 4, 5, 6 or 8 bits.
//
// Weights are [columns][depth]. Below 8 bits, the low four bits of neighbours share a byte, even
// first, and the rest are in a plane of their own. Each group of weights has a scale and a zero;
// below 8 bits those are byte codes, times a float16 step that several groups share.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda/kernels/launch.cuh"
#include "cuda/shims/declarations.h"
#include "ops/aligned.h"

namespace executorch_aoti::cuda {
namespace {

constexpr int kRows = 4;

struct Operands {
  Tensor low, high, scale, scale_step, zero, zero_step;
};

struct RowProduct {
  const __nv_bfloat16* x;
  __nv_bfloat16* out;
  const uint8_t *low, *high, *scale, *zero;
  const __half *scale_step, *zero_step;
  int rows, depth, columns, group, per_step;
};

// The eight weights of `column` from depth `k` on.
template <int kBits>
__device__ void dequantize(const RowProduct& p, int column, int k, float (&weights)[8]) {
  const int64_t at = int64_t{column} * p.depth + k;
  const int64_t group = int64_t{column} * (p.depth / p.group) + k / p.group;
  if constexpr (kBits == 8) {
    const auto codes = *reinterpret_cast<const Packet<int8_t, 8>*>(p.low + at);
    const float scale = float(reinterpret_cast<const __nv_bfloat16*>(p.scale)[group]);
#pragma unroll
    for (int i = 0; i < 8; ++i) weights[i] = (codes.values[i] - int8_t(p.zero[group])) * scale;
  } else {
    const int64_t step = int64_t{column} * (p.depth / p.per_step) + k / p.per_step;
    const float scale = (kBits == 6 ? int(int8_t(p.scale[group])) : int(p.scale[group])) *
                        float(p.scale_step[step]);
    const float zero = kBits == 6 ? 32.0f : p.zero[group] * float(p.zero_step[step]);
    const uint32_t low = reinterpret_cast<const uint32_t*>(p.low)[at / 8];
    // The high bits of the four even weights, and of the four odd ones.
    uint32_t high[2] = {};
    if constexpr (kBits == 5) {
      high[0] = p.high[at / 8];
      high[1] = high[0] >> 4;
    } else if constexpr (kBits == 6) {
      high[0] = p.high[at / 32 * 8 + at / 8 % 4];
      high[1] = p.high[at / 32 * 8 + at / 8 % 4 + 4];
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const uint32_t top = high[i % 2] >> (i / 2 * (kBits - 4)) & ((1 << (kBits - 4)) - 1);
      weights[i] = (float((low >> 4 * i & 15) | top << 4) - zero) * scale;
    }
  }
}

// A warp has one column of up to four rows.
template <int kBits>
__global__ void __launch_bounds__(kThreads) multiply_rows(const RowProduct p) {
  const int lane = threadIdx.x % 32, first_row = kRows * blockIdx.y;
  const int column = blockIdx.x * (kThreads / 32) + threadIdx.x / 32;
  await_earlier_kernels();
  if (column >= p.columns) return;
  float sums[kRows] = {};
  for (int k = 8 * lane; k < p.depth; k += 8 * 32) {
    float weights[8];
    dequantize<kBits>(p, column, k, weights);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if (first_row + r >= p.rows) break;
      const auto x = *reinterpret_cast<const Packet<__nv_bfloat16, 8>*>(
          p.x + int64_t{first_row + r} * p.depth + k);
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[r] += float(x.values[i]) * weights[i];
    }
  }
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    for (int other = 1; other < 32; other *= 2) sums[r] += __shfl_xor_sync(~0u, sums[r], other);
    if (lane == 0 && first_row + r < p.rows) {
      p.out[int64_t{first_row + r} * p.columns + column] = __float2bfloat16(sums[r]);
    }
  }
}

template <int kBits>
AtenTensorHandle multiply_by_rows(AtenTensorHandle input, const Operands& w, int64_t group) {
  const Tensor x = aligned(tensor_of(input), DType::k_bfloat16);
  const int64_t columns = w.low.sizes.at(0), depth = x.sizes.at(1);
  AOTI_CHECK(group > 0 && group % 8 == 0 && depth % group == 0 && depth > 0 &&
                 static_cast<int64_t>(w.low.nbytes()) == columns * depth / (kBits == 8 ? 1 : 2) &&
                 w.scale.numel() == columns * depth / group,
             InvalidArgument, "int", kBits,
             "_plain_mm: the shapes and the group size do not agree");
  const Tensor out = device().empty({x.sizes[0], columns}, DType::k_bfloat16);
  const RowProduct p{x.data<__nv_bfloat16>(),
                     out.data<__nv_bfloat16>(),
                     w.low.data<uint8_t>(),
                     w.high.data<uint8_t>(),
                     w.scale.data<uint8_t>(),
                     w.zero.data<uint8_t>(),
                     w.scale_step.data<__half>(),
                     w.zero_step.data<__half>(),
                     static_cast<int>(x.sizes[0]),
                     static_cast<int>(depth),
                     static_cast<int>(columns),
                     static_cast<int>(group),
                     static_cast<int>(kBits == 8 ? depth : depth / w.scale_step.sizes.at(1))};
  if (out.numel() > 0) {
    for_each_part(p, kRows, [](const RowProduct& part) {
      const dim3 blocks((part.columns - 1) / (kThreads / 32) + 1, (part.rows - 1) / kRows + 1);
      launch(multiply_rows<kBits>, blocks, kThreads, device().stream(), part);
    });
  }
  return new_handle(device().dense(out, tensor_of(input).dtype));
}

Tensor raw(AtenTensorHandle handle) { return aligned(tensor_of(handle)); }
Tensor as(DType dtype, AtenTensorHandle handle) { return aligned(tensor_of(handle), dtype); }
Tensor codes(AtenTensorHandle handle) { return as(DType::k_uint8, handle); }
Tensor steps(AtenTensorHandle handle) { return as(DType::k_float16, handle); }

}  // namespace
}  // namespace executorch_aoti::cuda

using namespace executorch_aoti;
using namespace executorch_aoti::cuda;

AOTITorchError aoti_torch_cuda_int4_plain_mm(AtenTensorHandle x, AtenTensorHandle low,
                                             AtenTensorHandle scale, AtenTensorHandle scale_step,
                                             AtenTensorHandle zero, AtenTensorHandle zero_step,
                                             int64_t group, AtenTensorHandle* result) {
  return shim([&] {
    *result = multiply_by_rows<4>(
        x, {raw(low), {}, codes(scale), steps(scale_step), codes(zero), steps(zero_step)}, group);
  });
}

AOTITorchError aoti_torch_cuda_int5_plain_mm(AtenTensorHandle x, AtenTensorHandle low,
                                             AtenTensorHandle high, AtenTensorHandle scale,
                                             AtenTensorHandle scale_step, AtenTensorHandle zero,
                                             AtenTensorHandle zero_step, int64_t group,
                                             AtenTensorHandle* result) {
  return shim([&] {
    *result = multiply_by_rows<5>(
        x, {raw(low), raw(high), codes(scale), steps(scale_step), codes(zero), steps(zero_step)},
        group);
  });
}

AOTITorchError aoti_torch_cuda_int6_plain_mm(AtenTensorHandle x, AtenTensorHandle low,
                                             AtenTensorHandle high, AtenTensorHandle scale,
                                             AtenTensorHandle scale_step, int64_t group,
                                             AtenTensorHandle* result) {
  return shim([&] {
    *result = multiply_by_rows<6>(
        x, {raw(low), raw(high), as(DType::k_int8, scale), steps(scale_step), {}, {}}, group);
  });
}

AOTITorchError aoti_torch_cuda_int8_plain_mm(AtenTensorHandle x, AtenTensorHandle weight,
                                             AtenTensorHandle scale, AtenTensorHandle zero,
                                             int64_t group, AtenTensorHandle* result) {
  return shim([&] {
    *result = multiply_by_rows<8>(
        x, {raw(weight), {}, as(DType::k_bfloat16, scale), {}, as(DType::k_int8, zero), {}}, group);
  });
}
