// Matrix products, for either flavour. One source file of each includes this, after defining
// AOTI_ON_DEVICE(name) and `multiply`.
#pragma once

#include "common/shim.h"

using namespace executorch_aoti;

extern "C" {

AOTITorchError AOTI_ON_DEVICE(mm_out)(AtenTensorHandle out, AtenTensorHandle a,
                                      AtenTensorHandle b) {
  return shim([&] { multiply(tensor_of(out), tensor_of(a), tensor_of(b), nullptr, 0, 1); });
}

AOTITorchError AOTI_ON_DEVICE(addmm_out)(AtenTensorHandle out, AtenTensorHandle addend,
                                         AtenTensorHandle a, AtenTensorHandle b, double beta,
                                         double alpha) {
  return shim([&] {
    // With a beta of zero, NaN in the addend must not reach the result.
    multiply(tensor_of(out), tensor_of(a), tensor_of(b), beta == 0 ? nullptr : &tensor_of(addend),
             beta, alpha);
  });
}

AOTITorchError AOTI_ON_DEVICE(bmm_out)(AtenTensorHandle out, AtenTensorHandle a,
                                       AtenTensorHandle b) {
  return AOTI_ON_DEVICE(mm_out)(out, a, b);
}

AOTITorchError AOTI_ON_DEVICE(baddbmm_out)(AtenTensorHandle out, AtenTensorHandle addend,
                                           AtenTensorHandle a, AtenTensorHandle b, double beta,
                                           double alpha) {
  return AOTI_ON_DEVICE(addmm_out)(out, addend, a, b, beta, alpha);
}

}  // extern "C"
