#pragma once

#include "common/tensor.h"

namespace executorch_aoti::cuda {

// Tensors are [batch, heads, length, width], with rows that are contiguous and 16-byte aligned.
// Keys and values may have fewer heads, each shared by consecutive query heads.
struct Attention {
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor out;
  const Tensor* mask;  // Null, or broadcast to [batch, heads, queries, keys]: bool, or added.
  bool causal;
  float scale;
};

// Our own kernels, which take every case.
void attend(const Attention& attention, void* stream);

// Where cuDNN may take the case, runs the quicker of its kernel and ours. Returns whether it did.
bool attend_as_tuned(const Attention& attention);

}  // namespace executorch_aoti::cuda
