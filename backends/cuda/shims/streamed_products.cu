#include "cuda/shims/declarations.h"
#include "cuda/shims/one_row.cuh"
#include "cuda/shims/streamed_products.h"
#include "cuda/shims/weight_spans.cuh"
#include "ops/aligned.h"

namespace executorch_aoti::cuda {
namespace {

using ops::QuantizedWeights;

constexpr int kMostQuantizedRows = 64, kMostPlainRows = 8, kMostRowsWithoutTensorCores = 4;
constexpr int kDeepestOnTensorCores = 1 << 20;
constexpr int kMostRowBlocks = 65535, kMostExperts = 4096;
constexpr int kColumnWarps = 8, kMostLoneRows = 16;

// One block sorts the rows by expert. A row's result does not depend on the group that it joins.
__global__ void group_rows(const int64_t* chosen, int rows, int experts, RowGroup* groups,
                           int most_groups) {
  constexpr int kMost = RowGroup::kMost;
  __shared__ int counts[kMostExperts], places[kMostExperts], used;
  const auto for_each = [](int count, auto visit) {
    for (int i = threadIdx.x; i < count; i += blockDim.x) visit(i);
    __syncthreads();
  };
  if (threadIdx.x == 0) used = 0;
  for_each(experts, [&](int expert) { counts[expert] = 0; });
  await_earlier_kernels();
  for_each(rows, [&](int row) { atomicAdd(&counts[chosen[row]], 1); });
  for_each(experts, [&](int expert) {
    const int count = counts[expert], first = atomicAdd(&used, (count + kMost - 1) / kMost);
    places[expert] = first * kMost;
    for (int i = 0; i * kMost < count; ++i) {
      groups[first + i].expert = expert, groups[first + i].count = min(kMost, count - i * kMost);
    }
  });
  for_each(most_groups - used, [&](int i) { groups[used + i].count = 0; });
  for_each(rows, [&](int row) {
    const int place = atomicAdd(&places[chosen[row]], 1);
    groups[place / kMost].rows[place % kMost] = row;
  });
}

template <class T, DType kFormat>
bool multiply_each_row_alone(const QuantizedWeights& w, const FewRows<T>& p, void* stream) {
  if constexpr (kFormat == DType::k_float8_e4m3fn) {
    return false;
  } else {
    using Sums = std::conditional_t<kFormat == kTypeOf<T>, one_row::PlainSums<T>,
                                    one_row::WholeSums<T, kFormat == DType::k_uint8>>;
    return one_row::multiply_if_it_fits<T, Sums>(w, p, stream);
  }
}

template <class T, DType kFormat>
void on_tensor_cores_as(const QuantizedWeights& w, FewRows<T> p) {
  constexpr int kMost = RowGroup::kMost;
  const Spans<T, kFormat> spans{w};
  void* stream = device().stream();
  const auto experts = static_cast<int>(w.columns / p.columns);
  // So few rows seldom choose the same.
  const bool is_sparse = 2 * p.rows <= experts;
  const bool is_alone = p.rows == 1 || (is_sparse && p.rows <= kMostLoneRows);
  if (is_alone && multiply_each_row_alone<T, kFormat>(w, p, stream)) return;
  if (!p.chosen) {
    return p.rows <= 8 ? multiply_few_rows<1>(spans, p, 1, stream)
                       : multiply_few_rows<kMost / 8>(spans, p, (p.rows - 1) / kMost + 1, stream);
  }
  if (is_sparse) return multiply_few_rows<1>(spans, p, p.rows, stream);
  const int count = p.rows / kMost + std::min(experts, p.rows);
  const Memory memory = device().scratch(count * sizeof(RowGroup));
  auto* groups = static_cast<RowGroup*>(memory.get());
  launch(group_rows, 1, 1024, stream, p.chosen, p.rows, experts, groups, count);
  p.groups = groups;
  multiply_few_rows<kMost / 8>(spans, p, count, stream);
}

// Without tensor cores, a warp has one column of one row.
template <class T>
__global__ void __launch_bounds__(32 * kColumnWarps)
    multiply_columns(const QuantizedWeights w, const FewRows<T> p) {
  const int64_t column = int64_t{blockIdx.x} * kColumnWarps + threadIdx.x / 32;
  await_earlier_kernels();
  if (column >= p.columns) return;
  for (int64_t row = blockIdx.y; row < p.rows; row += gridDim.y) {
    const T* x = p.x + row / p.copies * w.depth;
    const int64_t own = p.chosen ? p.chosen[row] * p.columns + column : column;
    float sum = 0;
    for (int k = threadIdx.x % 32 * 8; k < w.depth; k += 32 * 8) {
      float weights[8];
      w.unpack(own, k, 8, weights);
      const auto values = *reinterpret_cast<const Packet<T, 8>*>(x + k);
#pragma unroll
      for (int i = 0; i < 8; ++i) sum += float(values.values[i]) * weights[i];
    }
    for (int other = 1; other < 32; other *= 2) sum += __shfl_xor_sync(~0u, sum, other);
    if (threadIdx.x % 32 == 0) p.out[row * p.columns + column] = T(sum);
  }
}

template <class T>
bool streamed_as(const Tensor& out, const Tensor& x, const QuantizedWeights& w, const void* bias,
                 const int64_t* chosen) {
  const int64_t rows = out.sizes[0], columns = out.sizes[1];
  if (rows > INT32_MAX / 2 || w.columns > INT32_MAX / 2) return false;
  const bool is_constant = context().is_constant(w.codes) && context().is_constant(w.scales) &&
                           context().is_constant(w.zeros);
  FewRows<T> p{x.data<T>(), out.data<T>(), int(rows), int(w.depth), int(columns), is_constant};
  p.bias = static_cast<const T*>(bias), p.chosen = chosen, p.copies = int(rows / x.sizes[0]);
  if constexpr (sizeof(T) == 2) {
    const int64_t experts = w.columns / columns;
    const bool is_few =
        chosen ? experts <= kMostExperts && rows / RowGroup::kMost + experts <= kMostRowBlocks
               : rows <= (w.is_plain() ? kMostPlainRows : kMostQuantizedRows);
    const bool fits = w.is_plain() ? w.format == x.dtype : w.group_size % 32 == 0;
    if (is_few && fits && w.depth <= kDeepestOnTensorCores && has_tensor_cores()) {
      const auto typed = w.is_plain()                 ? on_tensor_cores_as<T, kTypeOf<T>>
                         : w.format == DType::k_uint8 ? on_tensor_cores_as<T, DType::k_uint8>
                         : w.format == DType::k_int8
                             ? on_tensor_cores_as<T, DType::k_int8>
                             : on_tensor_cores_as<T, DType::k_float8_e4m3fn>;
      return typed(w, p), true;
    }
  }
  if (!chosen && (w.is_plain() || rows > kMostRowsWithoutTensorCores)) return false;
  const dim3 blocks((columns - 1) / kColumnWarps + 1, std::min<int64_t>(rows, kMostRowBlocks));
  launch(multiply_columns<T>, blocks, 32 * kColumnWarps, device().stream(), w, p);
  return true;
}

auto streamed_for(DType dtype) {
  AOTI_CHECK(is_half(dtype) || dtype == DType::k_float32, NotSupported,
             "quantised weights and experts cannot multiply ", name_of(dtype));
  return dtype == DType::k_bfloat16  ? streamed_as<__nv_bfloat16>
         : dtype == DType::k_float16 ? streamed_as<__half>
                                     : streamed_as<float>;
}

}  // namespace

bool multiply_as_streamed(const Tensor& out, const Tensor& x, const QuantizedWeights& weights,
                          const void* bias) {
  return streamed_for(x.dtype)(out, x, weights, bias, nullptr);
}

}  // namespace executorch_aoti::cuda

using namespace executorch_aoti;
using namespace executorch_aoti::cuda;

AOTITorchError aoti_torch_cuda_expert_linear(AtenTensorHandle input, AtenTensorHandle codes,
                                             AtenTensorHandle* scales, AtenTensorHandle* zeros,
                                             AtenTensorHandle chosen, AtenTensorHandle* result) {
  return shim([&] {
    const ops::ExpertLinear given(tensor_of(input), tensor_of(codes), optional_tensor(scales),
                                  optional_tensor(zeros), tensor_of(chosen),
                                  [](const Tensor& tensor) { return aligned(tensor); });
    Tensor out = device().empty({given.chosen.numel(), given.columns}, given.x.dtype);
    AOTI_CHECK(out.numel() == 0 || streamed_for(out.dtype)(out, given.x, given.weights, nullptr,
                                                           given.chosen.data<int64_t>()),
               NotSupported, "experts cannot give a result of ", to_string(out.sizes));
    *result = new_handle(std::move(out));
  });
}
