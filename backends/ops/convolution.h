#pragma once

#include "common/shim.h"
#include "ops/activation.h"

namespace executorch_aoti::ops {

// One spatial dimension of a convolution.
struct Axis {
  int size = 1, out_size = 1, taps = 1, stride = 1, padding = 0, dilation = 1;
};

// What the exporter makes of every convolution: activation(conv(input, weight) + bias + residual),
// with channels last in every tensor, and two or three spatial dimensions.
struct Convolution {
  Tensor input;   // [batch, space..., channels]
  Tensor weight;  // [filters, space..., channels / groups]
  const Tensor* bias;
  const Tensor* residual;
  Shape stride;
  Shape padding;
  Shape dilation;
  int64_t groups;
  Activation activation;

  Shape output_sizes() const {
    Shape sizes{input.sizes[0]};
    for (size_t d = 0; d < stride.size(); ++d) {
      const int64_t reach = dilation[d] * (weight.sizes[d + 1] - 1) + 1;
      const int64_t room = input.sizes[d + 1] + 2 * padding[d] - reach;
      AOTI_CHECK(room >= 0, InvalidArgument, "a convolution's input, ", to_string(input.sizes),
                 ", is smaller than its kernel");
      sizes.push_back(room / stride[d] + 1);
    }
    sizes.push_back(weight.sizes[0]);
    return sizes;
  }

  Axis axis(int d) const {
    AOTI_CHECK(input.sizes[d + 1] + 2 * padding[d] <= INT32_MAX / 2, NotSupported,
               "a convolution's input, ", to_string(input.sizes), ", is too long. Split it");
    return {int(input.sizes[d + 1]),  int(output_sizes()[d + 1]),
            int(weight.sizes[d + 1]), int(stride[d]),
            int(padding[d]),          int(dilation[d])};
  }
};

inline Activation known_activation(int32_t code) {
  AOTI_CHECK(code >= 0 && code < static_cast<int32_t>(Activation::kCount), NotSupported,
             "the program has an activation that this delegate lacks. Install a newer one");
  return static_cast<Activation>(code);
}

}  // namespace executorch_aoti::ops

#define AOTI_CONVOLUTION_SIGNATURE(name)                                                       \
  AOTITorchError name(AtenTensorHandle input, AtenTensorHandle weight, AtenTensorHandle* bias, \
                      AtenTensorHandle* residual, const int64_t* stride, int64_t rank,         \
                      const int64_t* padding, int64_t, const int64_t* dilation, int64_t,       \
                      int64_t groups, int32_t activation, AtenTensorHandle* result)

// Defines a flavour's shim over `Tensor convolve(ops::Convolution)`. There are three of each:
// - fused_convolution;
// - convolution_nhwc, its name in programs that know no activation but ReLU;
// - depthwise_convolution, with one filter for each channel, stored as [1, y, x, channels].
#define AOTI_CONVOLUTION_SHIM(name, convolve)                                                     \
  extern "C" AOTI_CONVOLUTION_SIGNATURE(name) {                                                   \
    using namespace executorch_aoti;                                                              \
    return shim([&] {                                                                             \
      *result = new_handle(convolve(                                                              \
          {tensor_of(input), tensor_of(weight), optional_tensor(bias), optional_tensor(residual), \
           Shape(stride, stride + rank), Shape(padding, padding + rank),                          \
           Shape(dilation, dilation + rank), groups, ops::known_activation(activation)}));        \
    });                                                                                           \
  }
