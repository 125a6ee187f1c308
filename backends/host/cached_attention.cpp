// A task has some queries of all heads that share one head of keys. Pages go to the BLAS as they
// lie, so the time follows the tokens so far.
#include "ops/cached_attention.h"

#include <algorithm>
#include <cmath>

#include "host/few_rows.h"
#include "host/host_device.h"
#include "host/norms.h"
#include "host/softmax.h"

namespace executorch_aoti::ops {
namespace {

constexpr int64_t kQueriesInATask = 32;

// Turns the scores from `begin` to `end` into weights, and the others into zeros.
void to_weights(const CachedAttention& a, float* scores, int begin, int end, int count, int head) {
  if (a.soft_cap > 0) {
    for (int i = begin; i < end; ++i) scores[i] = a.soft_cap * std::tanh(scores[i] / a.soft_cap);
  }
  softmax(scores + begin, end - begin, a.sinks ? a.sinks[head] : -INFINITY);
  std::fill(scores, scores + begin, 0.0f);
  std::fill(scores + end, scores + count, 0.0f);
}

void multiply_page(const Block<float>& out, const Block<float>& a, const Block<float>& page,
                   int64_t rows, int64_t columns, int64_t depth, float beta, float alpha) {
  if (!multiply_small_block(out, a, page, rows, columns, depth, beta, alpha))
    multiply_block(out, a, page, rows, columns, depth, beta, alpha);
}

void attend_some(const CachedAttention& a, int64_t batch, int key_head, int64_t first_query) {
  const int64_t length = a.query.sizes[2], width = a.query.sizes[3];
  const int64_t group = a.query.sizes[1] / a.layer.heads;
  const int64_t queries = std::min(kQueriesInATask, length - first_query), rows = group * queries;
  const auto part_of = [&](const Tensor& whole) {
    const Shape& steps = whole.strides;
    return whole.view({group, queries, width}, {steps[1], steps[2], steps[3]},
                      batch * steps[0] + key_head * group * steps[1] + first_query * steps[2]);
  };
  const auto start = static_cast<int>(a.positions[batch * length] + first_query);
  const auto oldest_for = [&](int at) { return a.window ? std::max(at + 1 - a.window, 0) : 0; };
  const bool sees_ahead = a.layer.rows[batch].sees_ahead;
  const int end = start + static_cast<int>(sees_ahead ? length - first_query : queries);
  const int first = oldest_for(start), keys = end - first;

  const Tensor widened = host_tensor({kPageTokens, width}, DType::k_float32);
  const auto for_each_page = [&](int head, auto visit) {
    for (int at = first, count; at < end; at += count) {
      count = std::min(kPageTokens - at % kPageTokens, end - at);
      void* data = a.layer.at(a.layer.pages_of(batch), head, at);
      if (a.query.dtype != DType::k_float32) {
        copy_on_host(widened.view({count, width}, {width, 1}),
                     Tensor::borrow(data, {count, width}, {width, 1}, a.query.dtype, Place::kHost));
        data = widened.data();
      }
      visit(static_cast<float*>(data), at - first, count);
    }
  };

  const Tensor own = host_tensor({group, queries, width}, DType::k_float32);
  const Tensor all_scores = host_tensor({rows, keys}, DType::k_float32);
  float* scores = all_scores.data<float>();
  copy_on_host(own, part_of(a.query));
  for_each_page(key_head, [&](float* page, int at, int count) {
    multiply_page({scores + at, keys}, {own.data<float>(), width}, {page, width, true}, rows, count,
                  width, 0, a.scale);
  });
  for (int64_t row = 0; row < rows; ++row) {
    const int position = start + static_cast<int>(row % queries);
    to_weights(a, scores + row * keys, oldest_for(position) - first,
               sees_ahead ? keys : position + 1 - first, keys,
               static_cast<int>(key_head * group + row / queries));
  }
  for_each_page(a.layer.heads + key_head, [&](float* page, int at, int count) {
    multiply_page({own.data<float>(), width}, {scores + at, keys}, {page, width}, rows, width,
                  count, at ? 1 : 0, 1);
  });
  copy_on_host(part_of(a.out), own);
}

void store(const CachedAttention& a, const Tensor& heads, int first_head) {
  const int64_t length = heads.sizes[2];
  for (int64_t token = 0; token < heads.sizes[0] * length; ++token) {
    for (int head = 0; head < a.layer.heads; ++head) {
      const int64_t from = token / length * heads.strides[0] + head * heads.strides[1] +
                           token % length * heads.strides[2];
      std::memcpy(a.layer.at(a.layer.pages_of(token / length), first_head + head,
                             static_cast<int>(a.positions[token])),
                  heads.data<char>() + from * size_of(heads.dtype), a.layer.row_bytes);
    }
  }
}

}  // namespace

void attend_cached(const CachedAttention& given) {
  CachedAttention a = given;
  if (const auto& rotation = given.rotation) {
    a.query = rotation->turned_query, a.key = device().empty(a.key.sizes, a.key.dtype);
    rotate(a.query, given.query, *rotation, rotation->query_scale);
    rotate(a.key, given.key, *rotation, rotation->key_scale);
  }
  store(a, a.key, 0), store(a, a.value, a.layer.heads);
  const int64_t batches = a.query.sizes[0], length = a.query.sizes[2];
  const int64_t parts = (length - 1) / kQueriesInATask + 1, heads = a.layer.heads;
  int64_t work = 0;
  for (int64_t batch = 0; batch < batches; ++batch) {
    const int64_t keys = a.positions[batch * length] + length;
    work += 2 * heads * cost_of(a.query.sizes[1] / heads * length, keys, a.query.sizes[3]);
  }
  host().share(batches * heads * parts, work, [&](int64_t task) {
    attend_some(a, task / parts / heads, static_cast<int>(task / parts % heads),
                task % parts * kQueriesInATask);
  });
}

}  // namespace executorch_aoti::ops
