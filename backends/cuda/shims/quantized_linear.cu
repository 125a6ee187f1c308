// A few rows wait on the weights, so those are unpacked in registers. Many rows wait on arithmetic,
// so the weights are unpacked a part at a time for cuBLASLt.
#include "cuda/kernels/few_rows.cuh"
#include "cuda/shims/aligned.h"
#include "cuda/shims/declarations.h"
#include "cuda/shims/products.h"
#include "ops/quantized.h"

namespace executorch_aoti::cuda {
namespace {

using ops::QuantizedWeights;

constexpr int kQuantizedWarps = 8;
constexpr int kMostRowsOnTensorCores = 32;
constexpr int kDeepestOnTensorCores = 1 << 20;
constexpr int kMostPlainRows = 4;
constexpr int64_t kLargestPart = 64 << 20;

// Far quicker than the instruction that converts an integer.
__device__ float from_int8(uint32_t word, int byte, int zero) {
  return __uint_as_float(__byte_perm(word ^ 0x80808080, 0x4b000000, 0x7440 + byte)) -
         float(0x800080 + zero);
}

// For few_rows.cuh. A lane loads 16 bytes of two columns, and a sum does not mind that the
// instruction takes them in another order.
template <class T, DType kFormat>
struct Spans {
  static constexpr int kSpan = kFormat == DType::k_uint8 ? 32 : 16;
  struct Codes {
    uint4 words[2];
  };

  QuantizedWeights w;
  int columns = int(w.columns), spans = int(w.depth / kSpan);
  float groups_per_span = float(kSpan) / w.group_size;

  __host__ __device__ int steps() const { return (spans + 3) / 4; }
  __device__ int64_t column_of(int first, int lane, int half) const {
    return min(first + lane / 4 + 8 * half, columns - 1);
  }
  __device__ int span_of(int step, int lane) const { return min(4 * step + lane % 4, spans - 1); }

  __device__ void prefetch(int64_t first, int lane) const {
    const int count = min(16, columns - int(first));
    if (lane < count) prefetch_to_l2(w.codes + (first + lane) * spans * 16, spans * 16);
    if (lane == 16 && w.scales && count == 16)
      prefetch_to_l2(w.scales + first * w.groups, 64 * w.groups);
  }

  __device__ Codes load(int first, int step, int lane) const {
    const auto* codes = reinterpret_cast<const uint4*>(w.codes) + span_of(step, lane);
    return {{codes[column_of(first, lane, 0) * spans], codes[column_of(first, lane, 1) * spans]}};
  }

  __device__ void accumulate(float (&sums)[4], const Codes& codes, const T* x, int first, int step,
                             int lane) const {
    // Exact for all depths that are taken, and far quicker than an integer division.
    const int span = span_of(step, lane), group = int((span + 0.5f) * groups_per_span);
    float scales[2];
    int zeros[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      scales[half] = w.scale(column_of(first, lane, half), group);
      zeros[half] = w.zero(column_of(first, lane, half), group);
      if (4 * step + lane % 4 >= spans) scales[half] = 0;
    }
    const auto pair = [&](int half, int n) {
      const uint32_t word = word_of(codes.words[half], n / (kSpan / 8));
      if constexpr (kFormat == DType::k_uint8) {
        const float origin = kNibbleOffset<T> + 8 + zeros[half];
        const Pair<T> weights =
            (nibbles_of<T>(word >> n % 4 * 4) - pair_of<T>(pack<T>(origin, origin))) *
            pair_of<T>(pack<T>(scales[half], scales[half]));
        return reinterpret_cast<const uint32_t&>(weights);
      } else {
        const auto weight = [&](int byte) {
          return scales[half] * (kFormat == DType::k_int8 ? from_int8(word, byte, zeros[half])
                                                          : ops::from_e4m3(word >> 8 * byte));
        };
        return pack<T>(weight(n % 2 * 2), weight(n % 2 * 2 + 1));
      }
    };
#pragma unroll
    for (int n = 0; n < kSpan / 2; n += 4) {
      const uint4 values = reinterpret_cast<const uint4*>(x + span * kSpan)[n / 4];
      multiply_add<T>(sums, {pair(0, n), pair(1, n), pair(0, n + 1), pair(1, n + 1)}, values.x,
                      values.y);
      multiply_add<T>(sums, {pair(0, n + 2), pair(1, n + 2), pair(0, n + 3), pair(1, n + 3)},
                      values.z, values.w);
    }
  }
};

// Without tensor cores, a warp has one column of one row.
template <class T>
__global__ void __launch_bounds__(32 * kQuantizedWarps)
    multiply_columns(const QuantizedWeights w, const T* x, T* out) {
  const int64_t column = int64_t{blockIdx.x} * kQuantizedWarps + threadIdx.x / 32;
  await_earlier_kernels();
  if (column >= w.columns) return;
  float sum = 0;
  for (int k = threadIdx.x % 32 * 8; k < w.depth; k += 32 * 8) {
    float weights[8];
    w.unpack(column, k, 8, weights);
    const auto values = *reinterpret_cast<const Packet<T, 8>*>(x + blockIdx.y * w.depth + k);
#pragma unroll
    for (int i = 0; i < 8; ++i) sum += float(values.values[i]) * weights[i];
  }
  for (int other = 1; other < 32; other *= 2) sum += __shfl_xor_sync(~0u, sum, other);
  if (threadIdx.x % 32 == 0) out[blockIdx.y * w.columns + column] = T(sum);
}

template <class T>
struct Unpack {
  QuantizedWeights w;
  int64_t first_column;
  Packet<T, 8>* part;

  __device__ void operator()(int64_t i) const {
    const unsigned per_column = unsigned(w.depth / 8);
    float weights[8];
    w.unpack(first_column + unsigned(i) / per_column, unsigned(i) % per_column * 8, 8, weights);
    Packet<T, 8> packet;
#pragma unroll
    for (int n = 0; n < 8; ++n) packet.values[n] = T(weights[n]);
    part[i] = packet;
  }
};

template <class T>
void multiply_as(const Tensor& out, const Tensor& x, const QuantizedWeights& w) {
  const int64_t rows = x.sizes[0];
  void* stream = device().stream();
  if constexpr (sizeof(T) == 2) {
    const bool fits =
        w.group_size % 32 == 0 && w.depth <= kDeepestOnTensorCores && w.columns < INT32_MAX / 2;
    if (rows <= kMostRowsOnTensorCores && fits && has_tensor_cores()) {
      const auto with = [&](const auto& spans) {
        multiply_few_rows(spans, x.data<T>(), out.data<T>(), int(rows), int(w.depth),
                          int(w.columns), stream);
      };
      return w.format == DType::k_uint8  ? with(Spans<T, DType::k_uint8>{w})
             : w.format == DType::k_int8 ? with(Spans<T, DType::k_int8>{w})
                                         : with(Spans<T, DType::k_float8_e4m3fn>{w});
    }
  }
  if (rows <= kMostPlainRows) {
    return launch(multiply_columns<T>, dim3((w.columns - 1) / kQuantizedWarps + 1, rows),
                  32 * kQuantizedWarps, stream, w, x.data<T>(), out.data<T>());
  }
  const auto most = static_cast<int64_t>(round_up(kLargestPart / (w.depth * sizeof(T)) + 1, 256));
  for (int64_t first = 0; first < w.columns; first += most) {
    const Tensor part = device().empty({std::min(most, w.columns - first), w.depth}, x.dtype);
    DeviceLoop{stream}(part.numel() / 8, Unpack<T>{w, first, part.data<Packet<T, 8>>()});
    multiply(out.view({rows, part.sizes[0]}, out.strides, first), x, part.transpose(0, 1), nullptr,
             0, 1);
  }
}

}  // namespace
}  // namespace executorch_aoti::cuda

using namespace executorch_aoti;
using namespace executorch_aoti::cuda;

AOTITorchError aoti_torch_cuda_quantized_linear(AtenTensorHandle input, AtenTensorHandle codes,
                                                AtenTensorHandle* scales, AtenTensorHandle* zeros,
                                                AtenTensorHandle* result) {
  return shim([&] {
    const ops::QuantizedLinear given(tensor_of(input), tensor_of(codes), optional_tensor(scales),
                                     optional_tensor(zeros),
                                     [](const Tensor& tensor) { return aligned(tensor); });
    const DType dtype = given.x.dtype;
    AOTI_CHECK(is_half(dtype) || dtype == DType::k_float32, NotSupported,
               "quantised weights cannot multiply ", name_of(dtype));
    Tensor out = device().empty({given.x.sizes[0], given.weights.columns}, dtype);
    const auto typed = dtype == DType::k_bfloat16  ? multiply_as<__nv_bfloat16>
                       : dtype == DType::k_float16 ? multiply_as<__half>
                                                   : multiply_as<float>;
    if (out.numel() > 0) typed(out, given.x, given.weights);
    *result = new_handle(std::move(out));
  });
}
