// A depthwise convolution has no use for tensor cores. A thread has four channels, so a warp's
// loads are neighbours, and where it can four pixels of a line, which share most of what they load.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda/kernels/launch.cuh"
#include "cuda/shims/declarations.h"
#include "ops/aligned.h"

namespace executorch_aoti::cuda {
namespace {

constexpr int kChannels = 4;
constexpr int kStrip = 4;
constexpr int kMostTapWarps = 8;

struct Depthwise {
  const void *image, *weight, *bias, *residual;
  void* out;
  ops::Axis y, x;
  int packets;  // In a pixel.
  unsigned lines;
  ops::Activation activation;
};

// Takes `kTaps` of a line's taps at a time. Several pixels need a stride and a dilation of 1. A
// block's warps have the same outputs, and share out the kernel's lines.
template <class T, int kPixels, int kTaps>
__global__ void __launch_bounds__(32 * kMostTapWarps) convolve_channels(const Depthwise p) {
  using Four = Packet<T, kChannels>;
  using Sums = Packet<float, kChannels>;
  extern __shared__ Sums partial[];  // [warps][pixels][lanes]
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const unsigned strips = (p.x.out_size - 1) / kPixels + 1;
  const unsigned index = blockIdx.x * 32 + lane,
                 line = min(index / p.packets / strips, p.lines - 1);
  const int packet = index % p.packets, first = index / p.packets % strips * kPixels;
  const int top = int(line % p.y.out_size) * p.y.stride - p.y.padding;
  const int left = first * p.x.stride - p.x.padding;
  const auto at = [&](const void* tensor, int64_t pixel) {
    return static_cast<const Four*>(tensor) + pixel * p.packets + packet;
  };
  await_earlier_kernels();

  const Four bias = p.bias ? *at(p.bias, 0) : Four{};
  Sums sums[kPixels] = {};
  for (int tap_y = warp; tap_y < p.y.taps; tap_y += warps) {
    const int y = top + tap_y * p.y.dilation;
    if (y < 0 || y >= p.y.size) continue;
    const Four* image = at(p.image, (int64_t{line / p.y.out_size} * p.y.size + y) * p.x.size);
    const Four* weight = at(p.weight, tap_y * p.x.taps);
    for (int start = 0; start < p.x.taps; start += kTaps) {
      // Every load is made, from the nearest place that exists, so that all are in flight at once.
      Four weights[kTaps], pixels[kTaps + kPixels - 1];
#pragma unroll
      for (int i = 0; i < kTaps; ++i) weights[i] = weight[min(start + i, p.x.taps - 1) * p.packets];
#pragma unroll
      for (int i = 0; i < kTaps + kPixels - 1; ++i) {
        const int x = left + (start + i) * p.x.dilation;
        pixels[i] = image[min(max(x, 0), p.x.size - 1) * p.packets];
        if (unsigned(x) >= p.x.size) pixels[i] = {};
      }
#pragma unroll
      for (int i = 0; i < kTaps * kPixels * kChannels; ++i) {
        const int tap = i / (kPixels * kChannels), n = i / kChannels % kPixels, c = i % kChannels;
        const float sum =
            sums[n].values[c] + float(pixels[tap + n].values[c]) * float(weights[tap].values[c]);
        if (start + tap < p.x.taps) sums[n].values[c] = sum;
      }
    }
  }

#pragma unroll
  for (int n = 0; n < kPixels; ++n) partial[(warp * kPixels + n) * 32 + lane] = sums[n];
  __syncthreads();
  if (index / p.packets / strips >= p.lines) return;
#pragma unroll 1
  for (int n = warp; n < kPixels && first + n < p.x.out_size; n += warps) {
    const int64_t pixel = int64_t{line} * p.x.out_size + first + n;
    Four result = p.residual ? *at(p.residual, pixel) : Four{};
    Sums total = {};
    for (int other = 0; other < warps; ++other) {
      const Sums part = partial[(other * kPixels + n) * 32 + lane];
#pragma unroll
      for (int c = 0; c < kChannels; ++c) total.values[c] += part.values[c];
    }
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      const float sum = total.values[c] + float(bias.values[c]) + float(result.values[c]);
      result.values[c] = T(ops::activate(sum, p.activation));
    }
    static_cast<Four*>(p.out)[pixel * p.packets + packet] = result;
  }
}

template <class T>
void convolve_as(const Depthwise& p) {
  const bool by_strips = p.x.stride == 1 && p.x.dilation == 1;
  const int64_t lanes =
      int64_t{p.lines} * ((p.x.out_size - 1) / (by_strips ? kStrip : 1) + 1) * p.packets;
  const int64_t blocks = (lanes - 1) / 32 + 1;
  // A small image cannot fill the GPU, so each line of the kernel gets a warp.
  const int warps = blocks < 16 * processors() ? std::min(p.y.taps, kMostTapWarps) : 1;
  const auto kernel = !by_strips     ? convolve_channels<T, 1, 4>
                      : p.x.taps > 4 ? convolve_channels<T, kStrip, 8>
                                     : convolve_channels<T, kStrip, 4>;
  launch(kernel, dim3(blocks), {32 * warps, warps * kStrip * 32 * kChannels * sizeof(float)},
         device().stream(), p);
}

Tensor convolve(ops::Convolution conv) {
  const DType dtype = conv.input.dtype;
  const int64_t channels = conv.input.sizes.back();
  AOTI_CHECK(conv.stride.size() == 2 && channels % kChannels == 0 &&
                 (is_half(dtype) || dtype == DType::k_float32),
             NotSupported, "no depthwise kernel for ", to_string(conv.input.sizes), " of ",
             name_of(dtype));
  const Tensor image = aligned(conv.input), weight = aligned(conv.weight, dtype);
  conv.weight = weight.transpose(0, 3);
  const Tensor out = device().empty(conv.output_sizes(), dtype);
  if (out.numel() == 0) return out;
  AOTI_CHECK(image.numel() > 0 && std::max(out.numel() / kChannels, image.strides[1]) <= INT32_MAX,
             NotSupported, "a depthwise convolution cannot take ", to_string(image.sizes),
             ". Split the input");
  const Tensor bias = conv.bias ? aligned(*conv.bias, dtype) : Tensor{};
  const Tensor residual = conv.residual ? aligned(*conv.residual, dtype) : Tensor{};
  const auto typed = dtype == DType::k_bfloat16  ? convolve_as<__nv_bfloat16>
                     : dtype == DType::k_float16 ? convolve_as<__half>
                                                 : convolve_as<float>;
  typed({image.data(), weight.data(), bias.data(), residual.data(), out.data(), conv.axis(0),
         conv.axis(1), int(channels / kChannels), unsigned(out.sizes[0] * out.sizes[1]),
         conv.activation});
  return out;
}

}  // namespace
}  // namespace executorch_aoti::cuda

AOTI_CONVOLUTION_SHIM(aoti_torch_cuda_depthwise_convolution, executorch_aoti::cuda::convolve)
