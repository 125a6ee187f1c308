#include "host/panels.h"

#if defined(__GNUC__) && defined(__x86_64__)
#include <immintrin.h>

#include <algorithm>
#include <type_traits>

namespace executorch_aoti {
namespace {

// A tile's sums fill twelve of the sixteen registers.
constexpr int kRows = 16, kColumns = 6;
constexpr int64_t kDeepest = 512, kShallowest = 128;  // Of a panel.
// Past these, OpenBLAS's copy pays for itself: sooner if its vectors are wider than ours.
constexpr int64_t kMostRows = 256, kMostRowsWithAvx512 = 32;

using Tile = float[kColumns][kRows];

// `panel` is [depth][kRows]. The weights that are `ahead` of these are needed next.
__attribute__((target("avx2,fma"))) void multiply_tile(Tile& tile, const float* panel,
                                                       const float* const* weights, int64_t depth,
                                                       int64_t ahead) {
  __m256 sums[2 * kColumns] = {};
  for (int64_t line = 0; line < depth; line += 16) {
#pragma GCC unroll 6
    for (int c = 0; c < kColumns; ++c) __builtin_prefetch(weights[c] + line + ahead, 0, 2);
#pragma GCC unroll 1
    for (int64_t k = line; k < line + 16; ++k) {
      const __m256 low = _mm256_loadu_ps(panel + k * kRows);
      const __m256 high = _mm256_loadu_ps(panel + k * kRows + 8);
#pragma GCC unroll 6
      for (int c = 0; c < kColumns; ++c) {
        const __m256 weight = _mm256_set1_ps(weights[c][k]);
        sums[2 * c] = _mm256_fmadd_ps(low, weight, sums[2 * c]);
        sums[2 * c + 1] = _mm256_fmadd_ps(high, weight, sums[2 * c + 1]);
      }
    }
  }
#pragma GCC unroll 12
  for (int i = 0; i < 2 * kColumns; ++i) _mm256_storeu_ps(tile[i / 2] + i % 2 * 8, sums[i]);
}

// Rows past the last repeat it.
void pack(float* panels, const Block<float>& a, int64_t rows, int64_t start, int64_t depth) {
  for (int64_t row = 0; row < static_cast<int64_t>(round_up(rows, kRows)); row += 4) {
    const float* from[4];
    for (int i = 0; i < 4; ++i) from[i] = a.data + std::min(row + i, rows - 1) * a.leading + start;
    float* to = panels + row / kRows * kRows * depth + row % kRows;
    for (int64_t k = 0; k < depth; k += 4) {
      __m128 square[4];
      for (int i = 0; i < 4; ++i) square[i] = _mm_loadu_ps(from[i] + k);
      _MM_TRANSPOSE4_PS(square[0], square[1], square[2], square[3]);
      for (int i = 0; i < 4; ++i) _mm_storeu_ps(to + (k + i) * kRows, square[i]);
    }
  }
}

void store(const Tile& tile, float* out, int64_t leading, int64_t rows, int64_t columns, float beta,
           float alpha) {
  const auto store_rows = [&](auto count, auto combine) {
    for (int64_t row = 0; row < rows; ++row, out += leading) {
      for (int64_t c = 0; c < count; ++c) out[c] = combine(alpha * tile[c][row], out[c]);
    }
  };
  if (beta == 0) return store_rows(columns, [](float sum, const float&) { return sum; });
  const auto add = [&](float sum, float old) { return sum + beta * old; };
  // A count that the compiler knows lets it use vectors.
  columns == kColumns ? store_rows(std::integral_constant<int, kColumns>(), add)
                      : store_rows(columns, add);
}

}  // namespace

bool multiply_in_panels(const Block<float>& out, const Block<float>& a, const Block<float>& b,
                        int64_t rows, int64_t columns, int64_t depth, float beta, float alpha) {
  const int64_t most = __builtin_cpu_supports("avx512f") ? kMostRowsWithAvx512 : kMostRows;
  if (a.transposed || !b.transposed || rows < 2 || rows > most || depth < kShallowest ||
      depth % 16 || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
    return false;
  }
  const auto step =
      static_cast<int64_t>(round_up((depth - 1) / ((depth - 1) / kDeepest + 1) + 1, 16));
  const Tensor room = host_tensor({int64_t(round_up(rows, kRows)), step}, DType::k_float32);
  for (int64_t start = 0; start < depth; start += step) {
    const int64_t part = std::min(step, depth - start);
    pack(room.data<float>(), a, rows, start, part);
    for (int64_t column = 0; column < columns; column += kColumns) {
      const float* weights[kColumns];
      for (int c = 0; c < kColumns; ++c)
        weights[c] = b.data + std::min(column + c, columns - 1) * b.leading + start;
      const int64_t ahead = column + 2 * kColumns <= columns ? kColumns * b.leading : 0;
      for (int64_t row = 0; row < rows; row += kRows) {
        Tile tile;
        multiply_tile(tile, room.data<float>() + row * part, weights, part, ahead);
        store(tile, out.data + row * out.leading + column, out.leading,
              std::min<int64_t>(kRows, rows - row), std::min<int64_t>(kColumns, columns - column),
              start ? 1 : beta, alpha);
      }
    }
  }
  return true;
}

}  // namespace executorch_aoti
#else
bool executorch_aoti::multiply_in_panels(const Block<float>&, const Block<float>&,
                                         const Block<float>&, int64_t, int64_t, int64_t, float,
                                         float) {
  return false;
}
#endif
