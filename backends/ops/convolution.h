#pragma once

#include "common/shim.h"

namespace executorch_aoti::ops {

// The arguments of executorch_aoti::convolution_nhwc, which the exporter makes of every
// convolution: relu(conv(input, weight) + bias + residual), with channels last in every tensor,
// and two or three spatial dimensions.
struct Convolution {
  Tensor input;   // [batch, space..., channels]
  Tensor weight;  // [filters, space..., channels / groups]
  const Tensor* bias;
  const Tensor* residual;
  Shape stride;
  Shape padding;
  Shape dilation;
  int64_t groups;
  bool relu;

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
};

}  // namespace executorch_aoti::ops

#define AOTI_CONVOLUTION_SIGNATURE(name)                                                       \
  AOTITorchError name(AtenTensorHandle input, AtenTensorHandle weight, AtenTensorHandle* bias, \
                      AtenTensorHandle* residual, const int64_t* stride, int64_t rank,         \
                      const int64_t* padding, int64_t, const int64_t* dilation, int64_t,       \
                      int64_t groups, int32_t relu, AtenTensorHandle* result)

// Defines a flavour's shim over `Tensor convolve(ops::Convolution)`.
#define AOTI_CONVOLUTION_SHIM(name, convolve)                                                    \
  extern "C" AOTI_CONVOLUTION_SIGNATURE(name) {                                                  \
    using namespace executorch_aoti;                                                             \
    return shim([&] {                                                                            \
      *result = new_handle(convolve({tensor_of(input), tensor_of(weight), optional_tensor(bias), \
                                     optional_tensor(residual), Shape(stride, stride + rank),    \
                                     Shape(padding, padding + rank),                             \
                                     Shape(dilation, dilation + rank), groups, relu != 0}));     \
    });                                                                                          \
  }
