// A convolution as matrix products, patches of the input times the filters, unless it is depthwise.
#include "ops/convolution.h"

#include <algorithm>
#include <cstring>

#include "host/blas.h"
#include "host/host_device.h"

namespace executorch_aoti {
namespace {

// Patches are gathered a block at a time, so that they stay in cache and memory stays bounded.
constexpr int64_t kBlockBytes = 4 << 20;

// A two-dimensional convolution is a three-dimensional one of depth 1.
void add_depth(ops::Convolution& conv) {
  for (Tensor* tensor : {&conv.input, &conv.weight}) {
    tensor->sizes.insert(tensor->sizes.begin() + 1, 1);
    tensor->strides = contiguous_strides(tensor->sizes);
  }
  conv.stride.insert(conv.stride.begin(), 1);
  conv.padding.insert(conv.padding.begin(), 0);
  conv.dilation.insert(conv.dilation.begin(), 1);
}

// Writes the patch that one output position sees of one group's channels.
void gather_patch(const ops::Convolution& conv, const Shape& out, int64_t position, int64_t group,
                  char* patch) {
  const Shape& in = conv.input.sizes;
  const Shape& kernel = conv.weight.sizes;
  const auto width = static_cast<int64_t>(size_of(conv.input.dtype));
  const int64_t run = kernel[4] * width;
  int64_t start[3];
  for (int d = 2; d >= 0; --d) {
    start[d] = position % out[d + 1] * conv.stride[d] - conv.padding[d];
    position /= out[d + 1];
  }
  const char* image = conv.input.data<char>() + position * conv.input.strides[0] * width;
  for (int64_t i = 0, z = start[0]; i < kernel[1]; ++i, z += conv.dilation[0]) {
    for (int64_t j = 0, y = start[1]; j < kernel[2]; ++j, y += conv.dilation[1]) {
      for (int64_t k = 0, x = start[2]; k < kernel[3]; ++k, x += conv.dilation[2], patch += run) {
        if (z < 0 || z >= in[1] || y < 0 || y >= in[2] || x < 0 || x >= in[3]) {
          std::memset(patch, 0, run);
        } else {
          std::memcpy(patch, image + ((z * in[2] + y) * in[3] + x) * in[4] * width + group * run,
                      run);
        }
      }
    }
  }
}

template <class T>
void finish(const ops::Convolution& conv, const Tensor& out) {
  const auto dense = [&](const Tensor* tensor) {
    return tensor ? device().dense(*tensor, out.dtype) : Tensor{};
  };
  const Tensor bias = dense(conv.bias);
  const Tensor residual = dense(conv.residual);
  const int64_t filters = out.sizes.back();
  T* values = out.data<T>();
  const T* biases = conv.bias ? bias.data<T>() : nullptr;
  const T* residuals = conv.residual ? residual.data<T>() : nullptr;
  for (int64_t row = 0, end = out.numel(); row < end; row += filters) {
    for (int64_t f = 0; f < filters; ++f) {
      values[row + f] += (biases ? biases[f] : 0) + (residuals ? residuals[row + f] : 0);
    }
  }
  // ReLU gets a loop of its own, which the compiler can then vectorise.
  const auto activate_all = [&](ops::Activation kind) {
    for (int64_t i = 0, end = out.numel(); i < end; ++i) values[i] = ops::activate(values[i], kind);
  };
  if (conv.activation == ops::Activation::kRelu) return activate_all(ops::Activation::kRelu);
  if (conv.activation != ops::Activation::kNone) activate_all(conv.activation);
}

void multiply_patches(ops::Convolution conv, const Tensor& out) {
  const DType dtype = out.dtype;
  if (conv.stride.size() == 2) add_depth(conv);
  const Shape sizes = conv.output_sizes();
  const int64_t filters = sizes.back();
  const int64_t per_group = filters / conv.groups;
  const int64_t positions = out.numel() / filters;
  const int64_t length = conv.weight.numel() / filters;
  const int64_t row_bytes = std::max<int64_t>(length * size_of(dtype), 1);
  const int64_t block = std::clamp<int64_t>(kBlockBytes / row_bytes, 1, positions);
  const Tensor patches = device().empty({block, length}, dtype);
  for (int64_t first = 0; first < positions; first += block) {
    const int64_t rows = std::min(block, positions - first);
    for (int64_t group = 0; group < conv.groups; ++group) {
      for (int64_t row = 0; row < rows; ++row) {
        gather_patch(conv, sizes, first + row, group, patches.data<char>() + row * row_bytes);
      }
      multiply(out.view({rows, per_group}, {filters, 1}, first * filters + group * per_group),
               patches.view({rows, length}, {length, 1}),
               conv.weight.view({length, per_group}, {1, length}, group * per_group * length),
               nullptr, 0, 1);
    }
  }
}

template <class T>
void sum_by_channel(const ops::Convolution& conv, const Tensor& out) {
  const ops::Axis y = conv.axis(0), x = conv.axis(1);
  const int64_t channels = out.sizes[3];
  host().share(out.sizes[0] * y.out_size, 4 * out.numel() * y.taps * x.taps, [&](int64_t line) {
    T* sums = out.data<T>() + line * out.strides[1];
    std::fill_n(sums, out.strides[1], T{});
    for (int64_t pixel = 0; pixel < x.out_size; ++pixel, sums += channels) {
      for (int tap = 0; tap < y.taps * x.taps; ++tap) {
        const int64_t down = line % y.out_size * y.stride - y.padding + tap / x.taps * y.dilation;
        const int64_t right = pixel * x.stride - x.padding + tap % x.taps * x.dilation;
        if (down < 0 || down >= y.size || right < 0 || right >= x.size) continue;
        const T* values = conv.input.data<T>() +
                          ((line / y.out_size * y.size + down) * x.size + right) * channels;
        const T* weights = conv.weight.data<T>() + tap * channels;
        for (int64_t c = 0; c < channels; ++c) sums[c] += values[c] * weights[c];
      }
    }
  });
}

template <bool kIsDepthwise>
Tensor convolve(ops::Convolution conv) {
  const DType result_dtype = conv.input.dtype;
  const DType dtype = blas_dtype(result_dtype);
  conv.input = device().dense(conv.input, dtype);
  conv.weight = device().dense(conv.weight, dtype);
  if (kIsDepthwise) conv.weight = conv.weight.transpose(0, 3);
  const Tensor out = device().empty(conv.output_sizes(), dtype);
  if (out.numel() == 0) return device().dense(out, result_dtype);
  const bool is_float = dtype == DType::k_float32;
  kIsDepthwise ? (is_float ? sum_by_channel<float> : sum_by_channel<double>)(conv, out)
               : multiply_patches(conv, out);
  (is_float ? finish<float> : finish<double>)(conv, out);
  return device().dense(out, result_dtype);
}

}  // namespace
}  // namespace executorch_aoti

AOTI_CONVOLUTION_SHIM(aoti_torch_cpu_convolution_nhwc, convolve<false>)
AOTI_CONVOLUTION_SHIM(aoti_torch_cpu_depthwise_convolution, convolve<true>)
AOTI_CONVOLUTION_SHIM(aoti_torch_cpu_fused_convolution, convolve<false>)
