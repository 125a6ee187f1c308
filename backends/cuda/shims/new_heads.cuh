// What cached attention does first: it turns queries and keys, and stores keys and values.
// A team of lanes has one head of one token, eight values to a lane.
#pragma once

#include "cuda/kernels/eights.cuh"
#include "cuda/shims/rows.cuh"
#include "ops/cached_attention.h"

namespace executorch_aoti::cuda::attention {

template <class T>
struct NewHeads {
  explicit NewHeads(const ops::CachedAttention& a)
      : query(a.query),
        key(a.key),
        value(a.value),
        layer(a.layer),
        positions(a.positions),
        length(static_cast<int>(a.key.sizes[2])),
        width(static_cast<int>(a.key.sizes[3])) {
    while (8 << team_shift < width) ++team_shift;
    if (!a.rotation) return;
    const ops::Rotation& rotation = *a.rotation;
    cosines = Rows<T>(rotation.cosines), sines = Rows<T>(rotation.sines);
    turned = Rows<T>(rotation.turned_query);
    query_scale = rotation.query_scale.data<float>(), key_scale = rotation.key_scale.data<float>();
    epsilon = rotation.epsilon;
    members += static_cast<int>(a.query.sizes[1]) / layer.heads;
  }

  // In whole warps.
  __host__ __device__ int threads_for(int key_heads) const {
    return ((key_heads * members << team_shift) + 31) / 32 * 32;
  }

  __device__ void prepare(int batch, int row, int first_head, int key_heads, int thread) const {
    const int team = thread >> team_shift, column = 8 * (thread - (team << team_shift));
    const int key_head = first_head + min(team / members, key_heads - 1), member = team % members;
    const bool exists = team < key_heads * members && column < width;
    const bool is_value = member == 1, is_query = member >= 2;
    const int head = key_head * (members - 2) + member - 2;
    const T* from = is_query   ? query.at(batch, head, row)
                    : is_value ? value.at(batch, key_head, row)
                               : key.at(batch, key_head, row);
    char* in_cache = layer.at(layer.pages_of(batch), key_head + is_value * layer.heads,
                              static_cast<int>(positions[batch * length + row]));
    T* to = is_query ? turned.at(batch, head, row) : reinterpret_cast<T*>(in_cache);

    const bool turns = exists && cosines.data && !is_value, is_first_half = 2 * column < width;
    const int across = is_first_half ? column + width / 2 : column - width / 2;
    const float* scale = is_query ? query_scale : key_scale;
    Eight own = load_eight(from + column, exists), other = load_eight(from + across, turns);
    const Eight cos = load_eight(cosines.at(batch, 0, row) + column, turns);
    const Eight sin = load_eight(sines.at(batch, 0, row) + column, turns);
    const Eight own_scale = load_eight(scale + column, turns && scale);
    const Eight other_scale = load_eight(scale + across, turns && scale);
    if (key_scale) {
      const float squares = summed_over(1 << team_shift, sum_of_squares(own));
      const float factor = rsqrtf(squares / width + epsilon);
      if (turns) own = scaled(own, own_scale, factor), other = scaled(other, other_scale, factor);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float crossed = other.values[i] * sin.values[i];
      if (turns)
        own.values[i] = own.values[i] * cos.values[i] + (is_first_half ? -crossed : crossed);
    }
    if (exists) *reinterpret_cast<Packet<T, 8>*>(to + column) = converted<T>(own);
  }

  Rows<T> query, key, value, cosines, sines, turned;
  ops::CachedLayer layer;
  const int64_t* positions;
  const float *query_scale = nullptr, *key_scale = nullptr;
  float epsilon = 0;
  int length, width, team_shift = 0;
  int members = 2;  // A key, its value, and its queries if they turn.
};

template <class T>
__global__ void __launch_bounds__(kThreads) prepare_heads(const NewHeads<T> heads) {
  const int thread = blockIdx.y * kThreads + threadIdx.x, key_heads = heads.layer.heads;
  await_earlier_kernels();
  if (thread >= heads.threads_for(key_heads)) return;
  heads.prepare(blockIdx.x / heads.length, blockIdx.x % heads.length, 0, key_heads, thread);
}

template <class T>
void prepare_all(const ops::CachedAttention& a, void* stream) {
  const NewHeads<T> heads(a);
  const dim3 blocks(a.key.sizes[0] * heads.length,
                    (heads.threads_for(a.layer.heads) - 1) / kThreads + 1);
  launch(prepare_heads<T>, blocks, kThreads, stream, heads);
}

}  // namespace executorch_aoti::cuda::attention
