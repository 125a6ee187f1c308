// Attention whose keys and values lie in pages outside the graph. In a step of the engine they are
// the engine's. A plain call has one sequence, in a cache that the loaded program owns.
#pragma once

#include "common/device.h"
#include "common/elements.h"

namespace executorch_aoti::ops {

// Made in a plain run, and so never while a graph is captured.
inline const OwnCache& own_cache(Device& device, int64_t layer, int64_t length, size_t page_bytes) {
  auto& caches = device.queue().own_caches;
  if (!caches.count(layer)) {
    const int64_t count = (length - 1) / kPageTokens + 1;
    OwnCache cache{device.allocate(count * page_bytes), count * page_bytes,
                   device.allocate(sizeof(Row) + count * sizeof(char*))};
    device.fill_zero(cache.pages.get(), cache.bytes);
    const Tensor table =
        host_tensor({int64_t(sizeof(Row) + count * sizeof(char*))}, DType::k_uint8);
    auto* pages = reinterpret_cast<char**>(static_cast<Row*>(cache.row.get()) + 1);
    *table.data<Row>() = {nullptr, 0, 0, pages, count};
    for (int64_t i = 0; i < count; ++i) {
      reinterpret_cast<char**>(table.data<Row>() + 1)[i] = cache.pages_at(i * page_bytes);
    }
    device.copy(Tensor::borrow(cache.row.get(), table.sizes, {1}, table.dtype, device.place()),
                table);
    caches.emplace(layer, std::move(cache));
  }
  return caches.at(layer);
}

struct ResumeElement {
  const Row* rows;  // Null in a plain call.
  Strided tokens, positions;
  int64_t* out;
  int64_t length, count;
  Fault limits;
  Fault* fault;
  int64_t* next;  // Where a plain call must go on, if the model cannot go back. Else null.

  AOTI_ANYWHERE void operator()(int64_t i) const {
    if (rows) {
      const Row& row = rows[i / length];
      const int64_t position = row.start + i % length;
      return give(i, row.tokens[position], position, row.length);
    }
    // What is refused stays within the cache, as in checks.h.
    const int64_t first = read<int64_t>(positions.at(0)), given = read<int64_t>(positions.at(i));
    const int64_t last_start = limits.highest - (length - 1);
    const int64_t position = (first < 0 ? 0 : first > last_start ? last_start : first) + i;
    give(i, read<int64_t>(tokens.at(i)), position, 0);
    if (next && i == 0) follow(first);
    if (given == position || fault->what) return;
    const bool is_outside = given < 0 || given > limits.highest;
    if (is_outside || given != first + i) {
      *fault = is_outside ? Fault{limits.what, given, 0, limits.highest}
                          : Fault{limits.what, given, first + i, first + i};
    }
  }

  AOTI_ANYWHERE void follow(int64_t first) const {
    const bool follows = first == 0 || first == *next;
    if (!follows && !fault->what) *fault = {limits.what, first, *next, *next};
    *next = follows ? first + length : 0;
  }

  AOTI_ANYWHERE void give(int64_t i, int64_t token, int64_t position, int64_t total) const {
    out[i] = token, out[count + i] = position, out[2 * count + i] = total;
  }
};

// [3, batch, length]: each token, its position, and the length of its whole sequence.
template <class Loop>
Tensor resume(Loop loop, Device& device, const Tensor& tokens, const Tensor& positions,
              int64_t own_length, bool is_recurrent) {
  const int64_t batch = tokens.sizes[0], length = tokens.sizes[1];
  AOTI_CHECK(device.step || batch == 1, InvalidArgument, "a call takes one sequence, not ", batch,
             ". Generator decodes several at once");
  AOTI_CHECK(device.step || length <= own_length, InvalidArgument, "the cache holds only ",
             own_length, " tokens");
  Queue& queue = device.queue();
  const Tensor out = device.empty({3, batch, length}, DType::k_int64);
  const Fault limits{queue.keep("a position in the cache"), 0, 0, own_length - 1};
  constexpr int64_t kNoLayer = -1;
  void* next = is_recurrent && !device.step
                   ? own_cache(device, kNoLayer, 1, sizeof(int64_t)).pages.get()
                   : nullptr;
  loop(batch * length,
       ResumeElement{device.step ? device.step->rows : nullptr, Strided(tokens), Strided(positions),
                     out.data<int64_t>(), length, batch * length, limits, &queue.fault(),
                     static_cast<int64_t*>(next)});
  if (device.place() == Place::kHost) queue.raise_fault();
  return out;
}

// Takes a token's embedding from its row, if that has an image's.
struct EmbeddingElement {
  const Row* rows;  // Null in a plain call.
  const float* own;
  float* out;
  int64_t count_in_a_row;

  AOTI_ANYWHERE void operator()(int64_t i) const {
    const float* given = rows ? rows[i / count_in_a_row].embeddings : nullptr;
    out[i] = given ? given[i % count_in_a_row] : own[i];
  }
};

// Says whether the tokens of a plain call all attend to each other, in one layer.
struct AheadElement {
  Row* row;
  const float* is_on;

  AOTI_ANYWHERE void operator()(int64_t) const { row->sees_ahead = *is_on != 0; }
};

// One layer's part of the cache, for all rows of a batch.
struct CachedLayer {
  const Row* rows;
  int32_t group;
  size_t offset;
  int32_t heads, row_bytes;

  AOTI_ANYWHERE char* const* pages_of(int64_t batch) const {
    return rows[batch].pages + group * rows[batch].page_count;
  }

  // Values count as further heads.
  AOTI_ANYWHERE char* at(char* const* pages, int head, int position) const {
    const int row = head * kPageTokens + position % kPageTokens;
    return pages[position / kPageTokens] + offset + static_cast<size_t>(row) * row_bytes;
  }
};

// What happens to queries and new keys first: an RMS norm if there are scales, and then the turn.
struct Rotation {
  Tensor cosines, sines;          // [batch, 1, length, width]
  Tensor query_scale, key_scale;  // Contiguous float32, or with no data.
  float epsilon;
  Tensor turned_query;  // Room for the result.
};

struct CachedAttention {
  Tensor query;       // [batch, heads, length, width]
  Tensor key, value;  // The new ones, with fewer heads or as many.
  Tensor out;         // As the query, over memory with the heads and the length swapped.
  CachedLayer layer;
  const int64_t* positions;  // [batch, length], consecutive in each row.
  const float* sinks;        // For each head, a score with no value. Null for none.
  int32_t window;            // The most keys that a query sees, its own included. Zero for all.
  float scale, soft_cap;
  std::optional<Rotation> rotation;
};

inline CachedLayer find_place(Device& device, int64_t layer, int64_t length, size_t bytes) {
  if (!device.step) {
    return {static_cast<const Row*>(own_cache(device, layer, length, bytes).row.get()), 0, 0, 0, 0};
  }
  const auto& layers = *device.step->layers;
  AOTI_CHECK(static_cast<size_t>(layer) < layers.size() && layers[layer].bytes == bytes,
             InvalidProgram, "the program's cache is not as it records. Export it again");
  return {device.step->rows, layers[layer].group, layers[layer].offset, 0, 0};
}

inline CachedLayer find_layer(Device& device, const Tensor& key, int64_t layer, int64_t length) {
  const auto heads = static_cast<int32_t>(key.sizes[1]);
  const auto row_bytes = static_cast<int32_t>(key.sizes[3] * size_of(key.dtype));
  CachedLayer found =
      find_place(device, layer, length, size_t{2} * heads * kPageTokens * row_bytes);
  found.heads = heads, found.row_bytes = row_bytes;
  return found;
}

// Queries, keys and values are often slices of one product's result, which are read in place.
inline Tensor with_aligned_rows(Device& device, const Tensor& tensor) {
  bool ready = tensor.strides[3] == 1 && is_aligned(tensor.data(), 16);
  for (int d = 0; d < 3; ++d) {
    ready &= tensor.sizes[d] == 1 || tensor.strides[d] * size_of(tensor.dtype) % 16 == 0;
  }
  return ready ? tensor : device.clone(tensor);
}

// Turns the new heads, stores the keys and values, and attends. Each flavour has its own.
void attend_cached(const CachedAttention& attention);

}  // namespace executorch_aoti::ops
