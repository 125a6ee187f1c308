#include "host/few_rows.h"

#include <algorithm>

#include "host/vectors.h"

#ifdef AOTI_VECTORS
#include "host/row_formats.h"
#endif

namespace executorch_aoti {

#ifndef AOTI_VECTORS
std::optional<FewRows> FewRows::of(const Tensor&, const ops::QuantizedWeights&) { return {}; }
bool multiply_small_block(const Block<float>&, const Block<float>&, const Block<float>&, int64_t,
                          int64_t, int64_t, float, float) {
  return false;
}
#else
namespace {

using namespace vectors;

constexpr int kBytesAhead = 4096;

// Four sums at a time keep the processor busy: of as many columns as the rows leave.
template <class Format, int kRows>
AOTI_VECTORS void multiply_columns(const FewRows& p, float* out, int64_t first, int64_t end) {
  constexpr int kColumns = 4 / kRows;
  const ops::QuantizedWeights w = p.weights;
  const int64_t spans = w.depth / Format::kSpan, row_bytes = w.row_bytes();
  const int spans_in_a_group = std::max(w.group_size / Format::kSpan, 1);
  // Without scales, all columns stay at one group.
  const float ones[] = {1, 1}, *scales = w.scales ? w.scales : ones;
  const int groups = w.scales ? w.groups : 0;
  const int groups_in_a_span = std::min(std::max(Format::kSpan / w.group_size, 1), groups);
  for (int64_t column = first; column < end; column += kColumns) {
    // Past the end, the last column again.
    int64_t others[kColumns];
    for (int c = 0; c < kColumns; ++c) others[c] = std::min<int64_t>(c, end - 1 - column);
    for (int row = 0; row < p.rows; row += kRows) {
      const auto* values = p.values.data<typename Format::Values>() + row * spans;
      const uint8_t* codes = w.codes + column * row_bytes;
      Floats sums[4] = {};
      int64_t group = column * groups;
      for (int span = 0, left = spans_in_a_group; span < spans; ++span) {
        for (int c = 0; c < kColumns; c += 2)
          __builtin_prefetch(codes + kBytesAhead + (span * kColumns + c) * sizeof(Words));
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          const int64_t other = others[i / kRows], own = group + other * groups;
          Format::add(sums[i], vector_at<Words>(codes + other * row_bytes + span * sizeof(Words)),
                      values[i % kRows * spans + span], scales, w.zeros, own);
        }
        if (--left == 0) group += groups_in_a_span, left = spans_in_a_group;
      }
      const Floats totals = totals_of(sums);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        if (row + i % kRows < p.rows)
          out[(row + i % kRows) * w.columns + column + others[i / kRows]] = totals[i];
      }
    }
  }
}

template <class Format>
std::optional<FewRows> prepared(const Tensor& x, const ops::QuantizedWeights& w) {
  using Values = typename Format::Values;
  if (w.depth % Format::kSpan) return std::nullopt;
  const auto rows = static_cast<int>(x.sizes[0]);
  const int at_once = rows > 2 ? 4 : rows;
  const int64_t spans = w.depth / Format::kSpan, count = round_up(rows, at_once) * spans;
  const FewRows p{w, rows, device().empty({count, sizeof(Values)}, DType::k_uint8),
                  at_once == 4   ? multiply_columns<Format, 4>
                  : at_once == 2 ? multiply_columns<Format, 2>
                                 : multiply_columns<Format, 1>};
  Values* values = p.values.data<Values>();
  for (int64_t i = 0; i < rows * spans; ++i)
    Format::lay_out(values[i], x.data<float>() + i * Format::kSpan);
  std::fill(values + rows * spans, values + count, Values{});
  return p;
}

template <int kInAWord, int kGroups>
std::optional<FewRows> prepared_whole(const Tensor& x, const ops::QuantizedWeights& w) {
  if (!w.zeros) return prepared<WholeFormat<kInAWord, kGroups, false> >(x, w);
  return w.scales ? prepared<WholeFormat<kInAWord, kGroups, true> >(x, w) : std::nullopt;
}

AOTI_VECTORS void multiply_row(float* out, const float* a, const Block<float>& b, int64_t columns,
                               int64_t depth, float beta, float alpha) {
  for (int64_t first = 0; b.transposed && first < columns; first += 4) {
    Floats sums[4] = {};
    for (int64_t k = 0; k < depth; k += kLanes) {
      for (int i = 0; i < 4; ++i)
        sums[i] +=
            vector_at(a + k) * vector_at(b.data + std::min(first + i, columns - 1) * b.leading + k);
    }
    const Floats totals = alpha * totals_of(sums);
    for (int i = 0; i < 4 && first + i < columns; ++i)
      out[first + i] = totals[i] + (beta == 0 ? 0 : beta * out[first + i]);
  }
  for (int64_t column = 0; !b.transposed && column < columns; column += 4 * kLanes) {
    Floats sums[4] = {};
    for (int64_t k = 0; k < depth; ++k) {
      for (int i = 0; i < 4; ++i)
        sums[i] += a[k] * vector_at(b.data + k * b.leading + column + i * kLanes);
    }
    for (int i = 0; i < 4; ++i) {
      float* own = out + column + i * kLanes;
      store(own, alpha * sums[i] + (beta == 0 ? Floats{} : beta * vector_at(own)));
    }
  }
}

}  // namespace

std::optional<FewRows> FewRows::of(const Tensor& x, const ops::QuantizedWeights& w) {
  if (x.dtype != DType::k_float32 || x.sizes[0] > kMost || !AOTI_HAS_VECTORS) return std::nullopt;
  if (w.format == DType::k_uint8 && w.group_size == 32) return prepared_whole<8, 2>(x, w);
  if (w.format == DType::k_uint8 && w.group_size % 64 == 0) return prepared_whole<8, 1>(x, w);
  if (w.format == DType::k_int8 && w.group_size % 32 == 0) return prepared_whole<4, 1>(x, w);
  if (w.format == DType::k_bfloat16) return prepared<PlainFormat<2> >(x, w);
  if (w.format == DType::k_float32 && x.sizes[0] > 1) return prepared<PlainFormat<1> >(x, w);
  return std::nullopt;
}

bool multiply_small_block(const Block<float>& out, const Block<float>& a, const Block<float>& b,
                          int64_t rows, int64_t columns, int64_t depth, float beta, float alpha) {
  const bool fits = b.transposed ? depth % kLanes == 0 : columns % (4 * kLanes) == 0;
  if (!fits || rows > FewRows::kMost || a.transposed || !AOTI_HAS_VECTORS) return false;
  for (int64_t row = 0; row < rows; ++row) {
    multiply_row(out.data + row * out.leading, a.data + row * a.leading, b, columns, depth, beta,
                 alpha);
  }
  return true;
}
#endif

}  // namespace executorch_aoti
