// What the attention kernels share. Each keeps a running softmax, so scores never reach memory.
#pragma once

#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/mma.cuh"
#include "cuda/shims/attention.h"

namespace executorch_aoti::cuda::attention {

constexpr int kWidestOnTensorCores = 128;
constexpr unsigned kWholeWarp = 0xffffffff;
#define AOTI_NO_SCORE (-__int_as_float(0x7f800000))

template <class T>
struct Rows {
  explicit Rows(const Tensor& tensor)
      : data(tensor.data<T>()),
        batch_step(tensor.strides[0]),
        head_step(tensor.strides[1]),
        row_step(tensor.strides[2]) {}

  __device__ T* at(int batch, int head, int row) const {
    return data + batch * batch_step + head * head_step + row * row_step;
  }

  T* data;
  int64_t batch_step, head_step, row_step;
};

template <class T>
struct Problem {
  explicit Problem(const Attention& a)
      : query(a.query),
        key(a.key),
        value(a.value),
        out(a.out),
        heads(static_cast<int>(a.query.sizes[1])),
        heads_per_key(static_cast<int>(a.query.sizes[1] / a.key.sizes[1])),
        queries(static_cast<int>(a.query.sizes[2])),
        keys(static_cast<int>(a.key.sizes[2])),
        width(static_cast<int>(a.query.sizes[3])),
        causal(a.causal),
        scale(a.scale) {
    if (!a.mask) return;
    mask = a.mask->data<char>();
    mask_is_bool = a.mask->dtype == DType::k_bool;
    for (int d = 0; d < 4; ++d) mask_steps[d] = a.mask->strides[d] * size_of(a.mask->dtype);
  }

  __device__ const char* mask_row(int batch, int head, int row) const {
    return mask + batch * mask_steps[0] + head * mask_steps[1] + row * mask_steps[2];
  }

  __device__ bool is_hidden(int row, int column) const {
    return column >= keys || (causal && column > row);
  }

  template <bool kIsBool>
  __device__ float mask_at(const char* mask_row, int column) const {
    const char* entry = mask_row + min(column, keys - 1) * mask_steps[3];
    if constexpr (kIsBool) {
      return *entry ? 0.0f : AOTI_NO_SCORE;
    } else {
      return float(*reinterpret_cast<const T*>(entry));
    }
  }

  // What is added to one score.
  __device__ float bias(const char* mask_row, int row, int column) const {
    if (is_hidden(row, column)) return AOTI_NO_SCORE;
    if (!mask) return 0;
    return mask_is_bool ? mask_at<true>(mask_row, column) : mask_at<false>(mask_row, column);
  }

  Rows<T> query, key, value, out;
  int heads, heads_per_key, queries, keys, width;
  bool causal;
  float scale;
  const char* mask = nullptr;
  bool mask_is_bool = false;
  int64_t mask_steps[4] = {};
};

// exp(x - top), which is zero for no score even if there is no top yet.
__device__ inline float weight_of(float x, float top) {
  return __expf(x - (top == AOTI_NO_SCORE ? 0 : top));
}

// As in torch, a row with every key masked gives zeros.
__device__ inline float inverse_of(float total) { return total == 0 ? 0 : 1 / total; }

// The first takes half precision, up to `kWidestOnTensorCores`. The second takes every case.
void attend_many(const Attention& attention, void* stream);
void attend_few(const Attention& attention, void* stream);

}  // namespace executorch_aoti::cuda::attention
