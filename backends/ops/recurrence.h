// What recurrent layers keep between tokens, in float32. It lies where keys and values do: with the
// engine in a step, and else with the loaded program. A sequence's first position starts it anew.
#pragma once

#include "ops/cached_attention.h"

namespace executorch_aoti::ops {

struct KeptState {
  KeptState(Device& device, const Tensor& places, int64_t layer, int64_t floats)
      : place(find_place(device, layer, 1, round_up(floats * sizeof(float), 16))),
        positions(places.data<int64_t>()),
        length(places.sizes[1]) {}

  AOTI_ANYWHERE float* of(int64_t batch) const {
    return reinterpret_cast<float*>(place.pages_of(batch)[0] + place.offset);
  }
  AOTI_ANYWHERE bool is_new(int64_t batch) const { return positions[batch * length] == 0; }

  CachedLayer place;
  const int64_t* positions;
  int64_t length;
};

// One channel of one sequence.
struct HistoryElement {
  KeptState state;
  const float* inputs;  // [batch, length, channels]
  float* out;           // [batch, count, channels]
  int64_t count, channels;

  AOTI_ANYWHERE void operator()(int64_t index) const {
    const int64_t batch = index / channels, channel = index % channels;
    const float* given = inputs + batch * state.length * channels + channel;
    float *kept = state.of(batch) + channel, *before = out + batch * count * channels + channel;
    for (int64_t i = 0; i < count; ++i) {
      before[i * channels] = state.is_new(batch) ? 0 : kept[i * channels];
    }
    for (int64_t i = 0, from = state.length; i < count; ++i, ++from) {
      kept[i * channels] =
          from < count ? before[from * channels] : given[(from - count) * channels];
    }
  }
};

constexpr int kWidestRecurrentKey = 256;

// Some columns of one head's matrix [key, value], through all tokens of the call. The host takes
// several for its vectors, and a GPU has a thread for each.
template <int kColumns>
struct RecurrenceElement {
  KeptState state;
  const float *query, *key;  // [batch, length, key_heads, keys]
  const float* value;        // [batch, length, heads, values]
  const float* decay;        // [batch, length, heads, decays]: one, or one for each key.
  const float* rate;         // [batch, length, heads] for the delta rule, or null.
  float* out;                // As `value`.
  int heads, key_heads, keys, values, decays;

  AOTI_ANYWHERE int parts() const { return (values + kColumns - 1) / kColumns; }

  AOTI_ANYWHERE void operator()(int64_t index) const {
    const int first = index % parts() * kColumns, head = index / parts() % heads;
    const int count = values - first < kColumns ? values - first : kColumns;
    const int64_t batch = index / parts() / heads;
    float* kept = state.of(batch) + static_cast<int64_t>(head) * keys * values + first;
    const int known = state.is_new(batch) ? 0 : count;
    float matrix[kWidestRecurrentKey][kColumns];
    for (int i = 0; i < keys; ++i) {
      for (int j = 0; j < kColumns; ++j) matrix[i][j] = j < known ? kept[i * values + j] : 0;
    }
    for (int64_t token = batch * state.length; token < (batch + 1) * state.length; ++token) {
      advance(matrix, token, head, first, count);
    }
    for (int i = 0; i < keys; ++i) {
      for (int j = 0; j < count; ++j) kept[i * values + j] = matrix[i][j];
    }
  }

  AOTI_ANYWHERE void advance(float (*matrix)[kColumns], int64_t token, int head, int first,
                             int count) const {
    const int64_t row = token * heads + head;
    const int64_t shared = (token * key_heads + head / (heads / key_heads)) * keys;
    const float *q = query + shared, *k = key + shared, *fade = decay + row * decays;
    const int step = decays > 1;
    float change[kColumns], sum[kColumns] = {};
    for (int j = 0; j < kColumns; ++j) change[j] = j < count ? value[row * values + first + j] : 0;
    if (rate) {
      for (int i = 0; i < keys; ++i) {
        for (int j = 0; j < kColumns; ++j) change[j] -= matrix[i][j] * (fade[i * step] * k[i]);
      }
      for (int j = 0; j < kColumns; ++j) change[j] *= rate[row];
    }
    for (int i = 0; i < keys; ++i) {
      for (int j = 0; j < kColumns; ++j) {
        matrix[i][j] = matrix[i][j] * fade[i * step] + k[i] * change[j];
        sum[j] += matrix[i][j] * q[i];
      }
    }
    for (int j = 0; j < count; ++j) out[row * values + first + j] = sum[j];
  }
};

}  // namespace executorch_aoti::ops
