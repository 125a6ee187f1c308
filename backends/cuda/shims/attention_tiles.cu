// Many queries, on tensor cores. A block has 64 queries of one head, 16 to a warp, and walks the
// keys a tile at a time while the next tile loads.
#include <cuda_pipeline_primitives.h>

#include "cuda/shims/attention.cuh"

namespace executorch_aoti::cuda::attention {
namespace {

constexpr int kTileWarps = 4;
constexpr int kTileQueries = 16 * kTileWarps;

template <class Problem, int kWidth>
__global__ void __launch_bounds__(32 * kTileWarps) attend_tiles(const Problem whole) {
  using T = typename Problem::Element;
  constexpr int kKeys = kWidth > 64 ? 32 : 64;
  constexpr int kPitch = kWidth + 8;  // Keeps the rows of a matrix in different banks.
  __shared__ alignas(16) T key_tiles[2][kKeys][kPitch];
  __shared__ alignas(16) T value_tiles[2][kKeys][kPitch];

  const int tiles = (whole.queries - 1) / kTileQueries + 1, all_heads = gridDim.x / tiles;
  const int batch = blockIdx.x % all_heads / whole.heads, head = blockIdx.x % whole.heads;
  const int lane = threadIdx.x % 32, pair = 2 * (lane % 4);
  // Later queries see more keys, so they start first.
  const int tile = tiles - 1 - blockIdx.x / all_heads;
  const int first_row = tile * kTileQueries + threadIdx.x / 32 * 16;
  const int rows[2] = {first_row + lane / 4, first_row + lane / 4 + 8};
  await_earlier_kernels();
  const auto& p = whole.of(batch);
  const int first_key = p.first_key(tile * kTileQueries);
  const int keys = p.keys_before((tile + 1) * kTileQueries);

  const auto fetch = [&](int start, int stage) {
    for (int i = threadIdx.x; i < kKeys * kWidth / 8; i += 32 * kTileWarps) {
      const int row = i / (kWidth / 8), column = i % (kWidth / 8) * 8;
      T* key_slot = &key_tiles[stage][row][column];
      T* value_slot = &value_tiles[stage][row][column];
      if (start + row < keys && column < p.width) {
        const int key_head = head / p.heads_per_key;
        __pipeline_memcpy_async(key_slot, p.key.at(batch, key_head, start + row) + column, 16);
        __pipeline_memcpy_async(value_slot, p.value.at(batch, key_head, start + row) + column, 16);
      } else {
        *reinterpret_cast<uint4*>(key_slot) = *reinterpret_cast<uint4*>(value_slot) = uint4{};
      }
    }
    __pipeline_commit();
  };
  fetch(first_key, 0);

  uint32_t query[kWidth / 16][4];
#pragma unroll
  for (int i = 0; i < kWidth / 4; ++i) {
    const int row = rows[i % 2], column = i / 2 * 8 + pair;
    query[i / 4][i % 4] =
        row < p.queries && column < p.width
            ? *reinterpret_cast<const uint32_t*>(p.query.at(batch, head, row) + column)
            : 0;
  }
  const char* mask_rows[2] = {p.mask_row(batch, head, min(rows[0], p.queries - 1)),
                              p.mask_row(batch, head, min(rows[1], p.queries - 1))};

  float sums[kWidth / 8][4] = {};
  float top[2] = {AOTI_NO_SCORE, AOTI_NO_SCORE};
  float total[2] = {};
  for (int start = first_key, stage = 0; start < keys; start += kKeys, stage ^= 1) {
    // The mask is read first, so that its latency overlaps the tile's.
    float biases[kKeys / 8][4] = {};
    const auto for_each_bias = [&](auto update) {
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i) {
        update(biases[i / 4][i % 4], i % 4 / 2, start + i / 4 * 8 + pair + i % 2);
      }
    };
    // No branch stands between these loads, so they are all in flight at once.
    if constexpr (Problem::kIsCached) {
    } else if (p.mask && p.mask_is_bool) {
      for_each_bias([&](float& bias, int half, int column) {
        bias = p.template mask_at<true>(mask_rows[half], column);
      });
    } else if (p.mask) {
      for_each_bias([&](float& bias, int half, int column) {
        bias = p.template mask_at<false>(mask_rows[half], column);
      });
    }
    if (p.hides_some(first_row, start, start + kKeys)) {
      for_each_bias([&](float& bias, int half, int column) {
        bias = p.is_hidden(rows[half], column) ? AOTI_NO_SCORE : bias;
      });
    }
    __pipeline_wait_prior(0);
    __syncthreads();
    if (start + kKeys < keys) fetch(start + kKeys, stage ^ 1);
    if (first_row >= p.queries) continue;
    if (mask_rows[0] || p.causal) {
      bool is_hidden = true;
      for_each_bias([&](float bias, int, int) { is_hidden &= bias == AOTI_NO_SCORE; });
      if (__all_sync(kWholeWarp, is_hidden)) continue;
    }

    float scores[kKeys / 8][4] = {};
#pragma unroll
    for (int d = 0; d < kWidth / 32; ++d) {
#pragma unroll
      for (int n = 0; n < kKeys / 8; ++n) {
        uint32_t b[4];
        load_matrices<false>(b, &key_tiles[stage][8 * n + lane % 8][32 * d + lane / 8 * 8]);
        multiply_add<T>(scores[n], query[2 * d], b[0], b[1]);
        multiply_add<T>(scores[n], query[2 * d + 1], b[2], b[3]);
      }
    }

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float new_top = top[half];
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        score = p.score_of(score) + biases[i / 2][2 * half + i % 2];
        new_top = fmaxf(new_top, score);
      }
      new_top = fmaxf(new_top, __shfl_xor_sync(kWholeWarp, new_top, 1));
      new_top = fmaxf(new_top, __shfl_xor_sync(kWholeWarp, new_top, 2));
      const float fade = weight_of(top[half], new_top);
      top[half] = new_top;
      total[half] *= fade;
#pragma unroll
      for (int i = 0; i < kWidth / 4; ++i) sums[i / 2][2 * half + i % 2] *= fade;
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        score = weight_of(score, new_top);
        total[half] += score;
      }
    }

#pragma unroll
    for (int k = 0; k < kKeys / 16; ++k) {
      const float (&left)[4] = scores[2 * k];
      const float (&right)[4] = scores[2 * k + 1];
      const uint32_t weights[4] = {pack<T>(left[0], left[1]), pack<T>(left[2], left[3]),
                                   pack<T>(right[0], right[1]), pack<T>(right[2], right[3])};
#pragma unroll
      for (int d = 0; d < kWidth / 16; ++d) {
        uint32_t b[4];
        load_matrices<true>(b, &value_tiles[stage][16 * k + lane % 16][16 * d + lane / 16 * 8]);
        multiply_add<T>(sums[2 * d], weights, b[0], b[1]);
        multiply_add<T>(sums[2 * d + 1], weights, b[2], b[3]);
      }
    }
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    total[half] += __shfl_xor_sync(kWholeWarp, total[half], 1);
    total[half] += __shfl_xor_sync(kWholeWarp, total[half], 2);
    const float inverse = p.inverse_of(head, top[half], total[half]);
#pragma unroll
    for (int d = 0; d < kWidth / 8; ++d) {
      if (rows[half] >= p.queries || 8 * d >= p.width) continue;
      *reinterpret_cast<uint32_t*>(p.out.at(batch, head, rows[half]) + 8 * d + pair) =
          pack<T>(sums[d][2 * half] * inverse, sums[d][2 * half + 1] * inverse);
    }
  }
}

template <class Problem>
void attend_tiles_as(const Problem& p, int64_t batches, void* stream) {
  auto kernel =
      p.width <= 64 ? attend_tiles<Problem, 64> : attend_tiles<Problem, kWidestOnTensorCores>;
  if constexpr (!Problem::kIsCached) kernel = p.width <= 32 ? attend_tiles<Problem, 32> : kernel;
  launch(kernel, dim3(batches * p.heads * ((p.queries - 1) / kTileQueries + 1)), 32 * kTileWarps,
         stream, p);
}

template <template <class> class Problem, class Given>
void attend_tiles_of(const Given& given, void* stream) {
  const int64_t batches = given.query.sizes[0];
  given.query.dtype == DType::k_bfloat16
      ? attend_tiles_as(Problem<__nv_bfloat16>(given), batches, stream)
      : attend_tiles_as(Problem<__half>(given), batches, stream);
}

}  // namespace

void attend_many(const Attention& attention, void* stream) {
  attend_tiles_of<Problem>(attention, stream);
}

void attend_many(const ops::CachedAttention& attention, void* stream) {
  attend_tiles_of<CachedProblem>(attention, stream);
}

}  // namespace executorch_aoti::cuda::attention
