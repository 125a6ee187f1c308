// Few queries, as in decoding. This waits on memory, so the keys are split across the whole GPU,
// and masked ones are never loaded: the unused part of a cache costs almost nothing.
#include "common/shim.h"
#include "cuda/shims/attention.cuh"

namespace executorch_aoti::cuda::attention {
namespace {

constexpr int kWidestInGroups = 128;
constexpr int kPrefetchedTurns = 4;
constexpr int kMostSplits = 64;
constexpr int kFewestKeysInASplit = 256;  // Fewer do not repay the kernel that joins them.

// One query's attention over some of the keys, before the division.
template <int kWidth>
struct Softmax {
  float top, total, sums[kWidth];
};
using Share = Softmax<kWidest>;

template <int kCount, int kWidth>
__device__ Softmax<1> joined(const Softmax<kWidth> (&parts)[kCount], int column) {
  Softmax<1> whole{AOTI_NO_SCORE};
#pragma unroll
  for (const auto& part : parts) whole.top = fmaxf(whole.top, part.top);
#pragma unroll
  for (const auto& part : parts) {
    const float weight = weight_of(part.top, whole.top);
    whole.total += weight * part.total;
    whole.sums[0] += weight * part.sums[column];
  }
  return whole;
}

// To the result, or to this block's place among `shares`: [batch][heads][queries][splits].
template <class Problem>
__device__ void deliver(const Problem& p, Share* shares, int batch, int head, int row, int column,
                        const Softmax<1>& part) {
  if (!shares) {
    p.out.at(batch, head, row)[column] =
        typename Problem::Element(part.sums[0] * p.inverse_of(head, part.top, part.total));
    return;
  }
  Share& share = shares[((batch * p.heads + head) * p.queries + row) * gridDim.y + blockIdx.y];
  share.sums[column] = part.sums[0];
  if (column == 0) share.top = part.top, share.total = part.total;
}

// A block has one query, and a thread one column. Each lane works out the weight of two splits.
template <class Problem>
__global__ void join_splits(const Problem p, const Share* shares, int splits) {
  constexpr int kAtOnce = 16;
  static_assert(kMostSplits == 2 * 32);
  const int row = blockIdx.x % p.queries, head = blockIdx.x / p.queries % p.heads;
  const int lane = threadIdx.x % 32, column = min(int(threadIdx.x), p.width - 1);
  auto* out = p.out.at(blockIdx.x / p.queries / p.heads, head, row) + column;
  shares += blockIdx.x * splits;
  float sums[kAtOnce], tops[2], totals[2];
  const auto load_sums = [&](int first) {
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      sums[i] = first + i < splits ? shares[first + i].sums[column] : 0;
  };
  await_earlier_kernels();
  load_sums(0);
#pragma unroll
  for (int n = 0; n < 2; ++n) {
    const bool exists = 32 * n + lane < splits;
    tops[n] = exists ? shares[32 * n + lane].top : AOTI_NO_SCORE;
    totals[n] = exists ? shares[32 * n + lane].total : 0;
  }
  float top = fmaxf(tops[0], tops[1]), sum = 0;
#pragma unroll
  for (int other = 1; other < 32; other *= 2)
    top = fmaxf(top, __shfl_xor_sync(kWholeWarp, top, other));
  const float early = weight_of(tops[0], top), late = weight_of(tops[1], top);
  const float total = summed_over(32, early * totals[0] + late * totals[1]);
  for (int first = 0; first < splits; first += kAtOnce) {
    if (first > 0) load_sums(first);
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      sum += sums[i] * __shfl_sync(kWholeWarp, first < 32 ? early : late, (first + i) % 32);
  }
  *out = typename Problem::Element(sum * p.inverse_of(head, top, total));
}

// A block has one query, and teams of eight lanes share out the keys.

constexpr int kRowWarps = 16;

template <class Problem, int kChunks>
__global__ void __launch_bounds__(32 * kRowWarps) attend_rows(const Problem whole, Share* shares) {
  using T = typename Problem::Element;
  using Piece = Packet<T, 8>;
  constexpr int kTeams = 4 * kRowWarps, kAtOnce = 4 / kChunks, kKeys = kAtOnce * kTeams;
  __shared__ Softmax<64 * kChunks> parts[kRowWarps];

  const int row = blockIdx.x % whole.queries, head = blockIdx.x / whole.queries % whole.heads;
  const int batch = blockIdx.x / whole.queries / whole.heads, key_head = head / whole.heads_per_key;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const unsigned team = 0xffu << (lane & 24);
  const auto load = [&](Piece(&into)[kChunks], const T* from) {
#pragma unroll
    for (int c = 0; c < kChunks; ++c) {
      const int column = 64 * c + lane % 8 * 8;
      into[c] = column < whole.width ? *reinterpret_cast<const Piece*>(from + column) : Piece{};
    }
  };

  // A cache has left L2 since the step before. Its first rows are the ones that are surely in use.
  if constexpr (!Problem::kIsCached) {
    const Rows<T> cache = threadIdx.x == 0 ? whole.key : whole.value;
    if (blockIdx.y == 0 && threadIdx.x < 2 && cache.row_step == whole.width && whole.keys > 0) {
      prefetch_to_l2(cache.at(batch, key_head, 0),
                     min(whole.keys, 4 * kTeams) * whole.width * sizeof(T));
    }
  } else if (const int page = threadIdx.x / 2; page < kPrefetchedTurns * kAtOnce) {
    static_assert(kTeams == kPageTokens);
    const int offset = (blockIdx.y + page / kAtOnce * gridDim.y) * kKeys + page % kAtOnce * kTeams;
    whole.prefetch(batch, key_head, offset, kPageTokens, threadIdx.x % 2);
  }
  await_earlier_kernels();
  const auto& p = whole.of(batch);
  if constexpr (Problem::kIsCached) whole.prepare_own(key_head);

  Piece query[kChunks];
  load(query, p.query.at(batch, head, row));
  const char* mask_row = p.mask_row(batch, head, row);
  float sums[8 * kChunks] = {};
  float top = AOTI_NO_SCORE, total = 0;
  for (int first = p.first_key(row) + blockIdx.y * kKeys + threadIdx.x / 8;
       first < p.keys_before(row + 1); first += gridDim.y * kKeys) {
    float biases[kAtOnce];
    Piece keys[kAtOnce][kChunks], values[kAtOnce][kChunks];
#pragma unroll
    for (int n = 0; n < kAtOnce; ++n) biases[n] = p.bias(mask_row, row, first + n * kTeams);
#pragma unroll
    for (int n = 0; n < kAtOnce; ++n) {
      if (biases[n] == AOTI_NO_SCORE) continue;
      load(keys[n], p.key.at(batch, key_head, first + n * kTeams));
      load(values[n], p.value.at(batch, key_head, first + n * kTeams));
    }
#pragma unroll
    for (int n = 0; n < kAtOnce; ++n) {
      if (biases[n] == AOTI_NO_SCORE) continue;
      float score = 0;
#pragma unroll
      for (int i = 0; i < 8 * kChunks; ++i) {
        score += float(query[i / 8].values[i % 8]) * float(keys[n][i / 8].values[i % 8]);
      }
#pragma unroll
      for (int other = 1; other < 8; other *= 2) score += __shfl_xor_sync(team, score, other);
      score = p.score_of(score) + biases[n];
      const float new_top = fmaxf(top, score);
      const float fade = weight_of(top, new_top), weight = weight_of(score, new_top);
      top = new_top;
      total = total * fade + weight;
#pragma unroll
      for (int i = 0; i < 8 * kChunks; ++i) {
        sums[i] = sums[i] * fade + weight * float(values[n][i / 8].values[i % 8]);
      }
    }
  }

  float warp_top = fmaxf(top, __shfl_xor_sync(kWholeWarp, top, 8));
  warp_top = fmaxf(warp_top, __shfl_xor_sync(kWholeWarp, warp_top, 16));
  const float fade = weight_of(top, warp_top);
  const auto over_teams = [&](float part) {
    part *= fade;
    part += __shfl_xor_sync(kWholeWarp, part, 8);
    return part + __shfl_xor_sync(kWholeWarp, part, 16);
  };
  total = over_teams(total);
  if (lane == 0) parts[warp].top = warp_top, parts[warp].total = total;
#pragma unroll
  for (int i = 0; i < 8 * kChunks; ++i) {
    const float sum = over_teams(sums[i]);
    if (lane < 8) parts[warp].sums[i / 8 * 64 + lane * 8 + i % 8] = sum;
  }
  __syncthreads();

  if (threadIdx.x >= p.width) return;
  deliver(p, shares, batch, head, row, threadIdx.x, joined(parts, threadIdx.x));
}

// A block has eight of the queries that share a head of keys, so those are read once. Each warp
// takes 16 keys at a time, straight from memory to the tensor cores: a lane loads eight neighbours,
// and a sum does not mind that the instruction takes them in another order. The values are the
// first operand, which leaves the weights where the scores were, and gives the result transposed.

constexpr int kGroupWarps = 8;
constexpr int kGroupQueries = 8;

template <class Problem>
__host__ __device__ int groups_per_key_head(const Problem& p) {
  return (p.heads_per_key * p.queries - 1) / kGroupQueries + 1;
}

// Memory idles while the kernels before this one finish, so 16 keys or values start on their way.
// The mask may not have been written yet. It is then the last step's, which does for a guess.
template <class T>
__device__ void prefetch_keys(const Problem<T>& p, int batch, int key_head, int start) {
  const Rows<T> cache = threadIdx.x % 2 ? p.key : p.value;
  if (start >= p.keys || cache.row_step != p.width) return;
  if (p.mask) {
    const char* entry = p.mask_row(batch, key_head * p.heads_per_key, 0) + start * p.mask_steps[3];
    // Past L1, which must not keep it. A number's last byte shows whether it is hugely negative.
    const auto byte = static_cast<uint8_t>(__ldcg(entry + (p.mask_is_bool ? 0 : sizeof(T) - 1)));
    if (p.mask_is_bool ? byte == 0 : byte >= 0xf0) return;
  }
  prefetch_to_l2(cache.at(batch, key_head, start), min(16, p.keys - start) * p.width * sizeof(T));
}

template <class T>
__device__ void prefetch_keys(const CachedProblem<T>& p, int batch, int key_head, int start) {
  p.prefetch(batch, key_head, start, 16, threadIdx.x % 2);
}

template <class Problem, int kWidth>
__global__ void __launch_bounds__(32 * kGroupWarps, kWidestInGroups / kWidth)
    attend_groups(const Problem whole, Share* shares) {
  using T = typename Problem::Element;
  __shared__ Softmax<kWidth> parts[kGroupQueries][kGroupWarps];

  const int groups = groups_per_key_head(whole), key_heads = whole.heads / whole.heads_per_key;
  const int key_head = blockIdx.x / groups % key_heads, batch = blockIdx.x / groups / key_heads;
  const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const int offset = 16 * (blockIdx.y * kGroupWarps + warp), step = 16 * gridDim.y * kGroupWarps;
  if (threadIdx.x % 32 < 2 * kPrefetchedTurns)
    prefetch_keys(whole, batch, key_head, offset + threadIdx.x % 32 / 2 * step);
  await_earlier_kernels();
  const auto& p = whole.of(batch);
  if constexpr (Problem::kIsCached) whole.prepare_own(key_head);

  const int first_member = blockIdx.x % groups * kGroupQueries;
  const int members = min(kGroupQueries, p.heads_per_key * p.queries - first_member);
  const auto head_of = [&](int i) {
    return key_head * p.heads_per_key + (first_member + i) / p.queries;
  };
  const auto row_of = [&](int i) { return (first_member + i) % p.queries; };
  const int head = head_of(min(g, members - 1)), row = row_of(min(g, members - 1));

  const auto load = [&](const T* from, int column) {
    return column < p.width ? *reinterpret_cast<const uint4*>(from + column) : uint4{};
  };
  // Of 16 keys, the four whose scores this lane holds.
  const auto own_key = [&](int start, int i) { return start + i / 2 * 8 + 2 * t + i % 2; };
  const char* mask_row = p.mask_row(batch, head, row);
  float next_biases[4];
  const auto read_mask = [&](int start) {
#pragma unroll
    for (int i = 0; i < 4; ++i) next_biases[i] = p.bias(mask_row, row, own_key(start, i));
  };
  const int first = p.first_key(0) + offset;
  read_mask(first);
  uint4 query[kWidth / 32];
#pragma unroll
  for (int d = 0; d < kWidth / 32; ++d)
    query[d] = load(p.query.at(batch, head, row), 32 * d + 8 * t);

  float sums[kWidth / 16][4] = {};
  float top = AOTI_NO_SCORE, total = 0;
  for (int start = first; start < p.keys; start += step) {
    float biases[4];
    bool is_hidden = true;
#pragma unroll
    for (int i = 0; i < 4; ++i) is_hidden &= (biases[i] = next_biases[i]) == AOTI_NO_SCORE;
    if (__all_sync(kWholeWarp, is_hidden)) {
      read_mask(start + step);
      continue;
    }
    uint4 keys[2][kWidth / 32], values[4][kWidth / 64];
#pragma unroll
    for (int i = 0; i < kWidth / 16; ++i) {
      const int n = i / (kWidth / 32), d = i % (kWidth / 32);
      keys[n][d] =
          load(p.key.at(batch, key_head, min(start + 8 * n + g, p.keys - 1)), 32 * d + 8 * t);
    }
#pragma unroll
    for (int i = 0; i < kWidth / 16; ++i) {
      const int n = i / (kWidth / 64), d = i % (kWidth / 64);
      values[n][d] =
          load(p.value.at(batch, key_head, min(own_key(start, n), p.keys - 1)), 64 * d + 8 * g);
    }
    read_mask(start + step);
    if (Problem::kIsCached && threadIdx.x % 32 < 2)
      prefetch_keys(whole, batch, key_head, start - first + offset + kPrefetchedTurns * step);

    float scores[2][4] = {};
#pragma unroll
    for (int i = 0; i < kWidth / 16; ++i) {
      const uint4 &q = query[i / 2], &k = keys[i % 2][i / 2];
      multiply_add<T>(scores[i % 2], {q.x, 0, q.y, 0}, k.x, k.y);
      multiply_add<T>(scores[i % 2], {q.z, 0, q.w, 0}, k.z, k.w);
    }
    float weights[4], new_top = top;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      weights[i] = p.score_of(scores[i / 2][i % 2]) + biases[i];
      new_top = fmaxf(new_top, weights[i]);
    }
    new_top = fmaxf(new_top, __shfl_xor_sync(kWholeWarp, new_top, 1));
    new_top = fmaxf(new_top, __shfl_xor_sync(kWholeWarp, new_top, 2));
    const float fade = weight_of(top, new_top);
    top = new_top;
    total *= fade;
#pragma unroll
    for (int i = 0; i < 4; ++i) total += weights[i] = weight_of(weights[i], top);

    // This lane's sums are those of the queries 2t and 2t + 1.
    const float fades[2] = {__shfl_sync(kWholeWarp, fade, 8 * t),
                            __shfl_sync(kWholeWarp, fade, 8 * t + 4)};
    const uint32_t early = pack<T>(weights[0], weights[1]), late = pack<T>(weights[2], weights[3]);
#pragma unroll
    for (int d = 0; d < kWidth / 16; ++d) {
      const auto pair = [&](int n, unsigned halves) {
        return __byte_perm(word_of(values[n][d / 4], d % 4), word_of(values[n + 1][d / 4], d % 4),
                           halves);
      };
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[d][i] *= fades[i % 2];
      multiply_add<T>(sums[d], {pair(0, 0x5410), pair(0, 0x7632), pair(2, 0x5410), pair(2, 0x7632)},
                      early, late);
    }
  }

  total += __shfl_xor_sync(kWholeWarp, total, 1);
  total += __shfl_xor_sync(kWholeWarp, total, 2);
  if (t == 0) parts[g][warp].top = top, parts[g][warp].total = total;
#pragma unroll
  for (int i = 0; i < kWidth / 4; ++i) {
    const int d = i / 4, column = d / 4 * 64 + 8 * g + d % 4 * 2 + i % 4 / 2;
    if (2 * t + i % 2 < members) parts[2 * t + i % 2][warp].sums[column] = sums[d][i % 4];
  }
  __syncthreads();
  for (int i = threadIdx.x; i < members * p.width; i += 32 * kGroupWarps) {
    const int member = i / p.width, column = i % p.width;
    deliver(p, shares, batch, head_of(member), row_of(member), column,
            joined(parts[member], column));
  }
}

// `keys` is the most that there may be.
template <class Problem>
void attend_as(const Problem& p, int64_t batches, int64_t keys, void* stream) {
  const int64_t rows = batches * p.heads * p.queries;
  auto kernel = p.width <= 64 ? attend_rows<Problem, 1> : attend_rows<Problem, 4>;
  int64_t blocks = rows;
  int threads = 32 * kRowWarps;
  if constexpr (sizeof(typename Problem::Element) == 2) {
    if (p.width <= kWidestInGroups && has_tensor_cores() &&
        (keys > kFewestKeysInASplit || p.width > 64)) {
      kernel = p.width <= 64 ? attend_groups<Problem, 64> : attend_groups<Problem, kWidestInGroups>;
      blocks = rows / p.queries / p.heads_per_key * groups_per_key_head(p);
      threads = 32 * kGroupWarps;
    }
  }
  // Wide heads are read a page at a time.
  const int fewest = p.width > kWidestInGroups ? kPageTokens : kFewestKeysInASplit;
  const auto most = static_cast<int>(std::clamp<int64_t>(keys / fewest, 1, kMostSplits));
  const int splits = std::clamp(static_cast<int>(processors() / blocks), 1, most);
  const Memory memory = splits > 1 ? device().scratch(rows * splits * sizeof(Share)) : nullptr;
  auto* shares = static_cast<Share*>(memory.get());
  launch(kernel, dim3(blocks, splits), threads, stream, p, shares);
  if (shares)
    launch(join_splits<Problem>, dim3(rows), int(round_up(p.width, 32)), stream, p, shares, splits);
}

template <template <class> class Problem, class Given>
void attend_any(const Given& given, int64_t keys, void* stream) {
  const DType dtype = given.query.dtype;
  const int64_t batches = given.query.sizes[0], width = given.query.sizes[3];
  AOTI_CHECK(width % 8 == 0 && width <= kWidest && (is_half(dtype) || dtype == DType::k_float32),
             NotSupported, "no attention kernel for ", name_of(dtype), " heads of width ", width);
  const bool is_many = given.query.sizes[2] > (keys > kFewestKeysInASplit ? 16 : 4);
  if (is_many && has_tensor_cores() && (is_half(dtype) || width <= kWidest / 2)) {
    attend_many(given, stream);
  } else if (dtype == DType::k_bfloat16) {
    attend_as(Problem<__nv_bfloat16>(given), batches, keys, stream);
  } else if (dtype == DType::k_float16) {
    attend_as(Problem<__half>(given), batches, keys, stream);
  } else {
    attend_as(Problem<float>(given), batches, keys, stream);
  }
}

}  // namespace
}  // namespace executorch_aoti::cuda::attention

void executorch_aoti::cuda::attend(const Attention& a, void* stream) {
  attention::attend_any<attention::Problem>(a, a.key.sizes[2], stream);
}

void executorch_aoti::ops::attend_cached(const CachedAttention& a) {
  namespace attention = cuda::attention;
  AOTI_CHECK(a.query.sizes[3] <= attention::kWidest, NotSupported,
             "no attention kernel for heads of width ", a.query.sizes[3]);
  if (!attention::CachedProblem<float>::prepares_itself(a)) {
    (a.query.dtype == DType::k_bfloat16  ? attention::prepare_all<__nv_bfloat16>
     : a.query.dtype == DType::k_float16 ? attention::prepare_all<__half>
                                         : attention::prepare_all<float>)(a, device().stream());
  }
  attention::attend_any<attention::CachedProblem>(a, a.window ? a.window : INT32_MAX,
                                                  device().stream());
}
