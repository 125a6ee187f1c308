// What the attention kernels share. Each keeps a running softmax, so scores never reach memory.
#pragma once

#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/mma.cuh"
#include "cuda/shims/attention.h"
#include "cuda/shims/new_heads.cuh"

namespace executorch_aoti::cuda::attention {

constexpr int kWidest = 256;
constexpr unsigned kWholeWarp = 0xffffffff;
#define AOTI_NO_SCORE (-__int_as_float(0x7f800000))

// exp(x - top), which is zero for no score even if there is no top yet.
__device__ inline float weight_of(float x, float top) {
  return __expf(x - (top == AOTI_NO_SCORE ? 0 : top));
}

// Keys and values in tensors.
template <class T>
struct Problem {
  using Element = T;
  static constexpr bool kIsCached = false;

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

  // The problem as one row of the batch sees it.
  __device__ const Problem& of(int) const { return *this; }

  // The keys that the queries from `row` on, or before `row`, may see.
  __device__ int first_key(int) const { return 0; }
  __device__ int keys_before(int row) const { return causal ? min(keys, row) : keys; }

  // Whether any of 16 queries from `row` on cannot see one of these keys, the mask aside.
  __device__ bool hides_some(int row, int, int end) const {
    return end > keys || (causal && end > row);
  }

  __device__ bool is_capped() const { return false; }
  __device__ float score_of(float product) const { return product * scale; }

  // As in torch, a row with every key masked gives zeros.
  __device__ float inverse_of(int, float, float total) const { return total == 0 ? 0 : 1 / total; }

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

// Keys and values in pages. Their count is on the device, so one graph serves every step.
template <class T>
struct CachedProblem {
  using Element = T;
  static constexpr bool kIsCached = true, causal = true;

  struct Pages {
    __device__ const T* at(int, int head, int row) const {
      return reinterpret_cast<const T*>(layer.at(table, first_head + head, row));
    }

    ops::CachedLayer layer;
    int first_head, row_step;
    char* const* table = nullptr;
  };

  explicit CachedProblem(const ops::CachedAttention& a)
      : query(a.rotation ? a.rotation->turned_query : a.query),
        out(a.out),
        key{a.layer, 0, static_cast<int>(a.key.sizes[3])},
        value{a.layer, a.layer.heads, key.row_step},
        heads(static_cast<int>(a.query.sizes[1])),
        heads_per_key(heads / a.layer.heads),
        queries(static_cast<int>(a.query.sizes[2])),
        width(static_cast<int>(a.query.sizes[3])),
        window(a.window ? a.window : INT32_MAX),
        scale(a.scale),
        soft_cap(a.soft_cap),
        positions(a.positions),
        sinks(a.sinks),
        new_heads(a),
        is_preparing(prepares_itself(a)) {}

  // A lone token's kernel prepares its heads itself, which spares a launch.
  static bool prepares_itself(const ops::CachedAttention& a) {
    return a.query.sizes[0] * a.query.sizes[2] == 1;
  }

  // By all threads of a block, after `await_earlier_kernels`. Other blocks may store the same.
  __device__ void prepare_own(int key_head) const {
    if (!is_preparing) return;
    for (int i = threadIdx.x; i < new_heads.threads_for(1); i += blockDim.x) {
      new_heads.prepare(0, 0, key_head, 1, i);
    }
    __syncthreads();
  }

  // `count` keys or values within a page, from `offset` after the first that is seen. It may come
  // before the wait, since only the host writes rows.
  __device__ void prefetch(int batch, int key_head, int offset, int count, bool of_values) const {
    const int known = static_cast<int>(key.layer.rows[batch].start);
    const int at = max(known + 1 - window, 0) / kPageTokens * kPageTokens + offset;
    if (at >= known) return;
    const int head = key_head + of_values * key.layer.heads;
    prefetch_to_l2(key.layer.at(key.layer.pages_of(batch), head, at), count * key.layer.row_bytes);
  }

  // Only after `await_earlier_kernels`.
  __device__ CachedProblem of(int batch) const {
    CachedProblem own = *this;
    own.key.table = own.value.table = key.layer.pages_of(batch);
    own.start = static_cast<int>(positions[batch * queries]);
    own.keys = own.start + queries;
    own.ahead = key.layer.rows[batch].sees_ahead ? queries : 0;
    return own;
  }

  // A whole page, all of which has been written.
  __device__ int first_key(int row) const {
    return max(start + row + 1 - window, 0) / kPageTokens * kPageTokens;
  }
  __device__ int keys_before(int row) const { return min(keys, start + row + ahead); }

  __device__ bool hides_some(int row, int begin, int end) const {
    return end > keys_before(row) || start + row + 15 - begin >= window;
  }
  __device__ bool is_hidden(int row, int column) const {
    return column >= keys || column > start + row + ahead || start + row - column >= window;
  }
  __device__ const char* mask_row(int, int, int) const { return nullptr; }
  __device__ float bias(const char*, int row, int column) const {
    return is_hidden(row, column) ? AOTI_NO_SCORE : 0;
  }

  __device__ bool is_capped() const { return soft_cap > 0; }
  __device__ float score_of(float product) const {
    return is_capped() ? soft_cap * tanhf(product * scale / soft_cap) : product * scale;
  }
  __device__ float inverse_of(int head, float top, float total) const {
    return 1 / (sinks ? total + weight_of(sinks[head], top) : total);
  }

  Rows<T> query, out;
  Pages key, value;
  int heads, heads_per_key, queries, width, window, start = 0, keys = 0, ahead = 0;
  float scale, soft_cap;
  const int64_t* positions;
  const float* sinks;
  NewHeads<T> new_heads;
  bool is_preparing;
};

// Float32 only up to half of `kWidest`.
void attend_many(const Attention& attention, void* stream);
void attend_many(const ops::CachedAttention& attention, void* stream);

}  // namespace executorch_aoti::cuda::attention
