// For operators written once and compiled for both the host and the GPU. Each is a function object
// that handles element `i`, and a Loop calls it for every element.
#pragma once

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <cstring>

#include "common/failure.h"
#include "common/tensor.h"

#ifdef __CUDACC__
#define AOTI_ANYWHERE __host__ __device__
#else
#define AOTI_ANYWHERE
#endif

namespace executorch_aoti::ops {

struct HostLoop {
  static constexpr int kLanes = 16;  // How many neighbouring values one body should take at once.

  template <class Body>
  void operator()(int64_t count, const Body& body) const {
    for (int64_t i = 0; i < count; ++i) body(i);
  }
};

constexpr int kMaxRank = 16;  // ExecuTorch's limit.

// Finds element `i`, counted in row-major order, of a strided tensor.
struct Strided {
  Strided() = default;
  explicit Strided(const Tensor& tensor) : data(tensor.data<char>()), dtype(tensor.dtype) {
    const auto width = static_cast<int64_t>(size_of(dtype));
    // Innermost first, with dimensions merged where memory allows: each costs a division.
    for (int64_t d = tensor.dim(); d-- > 0;) {
      if (tensor.sizes[d] == 1) continue;
      if (rank > 0 && tensor.strides[d] * width == steps[rank - 1] * sizes[rank - 1]) {
        sizes[rank - 1] *= tensor.sizes[d];
        continue;
      }
      AOTI_CHECK(rank < kMaxRank, NotSupported, "a tensor has over ", kMaxRank, " dimensions");
      sizes[rank] = tensor.sizes[d];
      steps[rank++] = tensor.strides[d] * width;
    }
  }

  AOTI_ANYWHERE char* at(int64_t i) const {
    char* address = data;
    for (int d = 0; d + 1 < rank; ++d) {
      address += i % sizes[d] * steps[d];
      i /= sizes[d];
    }
    return rank ? address + i * steps[rank - 1] : address;
  }

  char* data = nullptr;
  DType dtype = DType::k_uint8;
  int rank = 0;
  int64_t sizes[kMaxRank] = {};
  int64_t steps[kMaxRank] = {};
};

// The types that `load` and `store` know.
#define AOTI_ARITHMETIC_DTYPES(X) \
  X(bool, bool)                   \
  X(uint8, uint8_t)               \
  X(uint16, uint16_t)             \
  X(uint32, uint32_t)             \
  X(uint64, uint64_t)             \
  X(int8, int8_t)                 \
  X(int16, int16_t)               \
  X(int32, int32_t)               \
  X(int64, int64_t)               \
  X(float16, c10::Half)           \
  X(bfloat16, c10::BFloat16)      \
  X(float32, float)               \
  X(float64, double)

inline void require_arithmetic(DType dtype) {
#define AOTI_IS(name, Type) dtype == DType::k_##name ||
  AOTI_CHECK(AOTI_ARITHMETIC_DTYPES(AOTI_IS) false, NotSupported, "this operator does not take ",
             name_of(dtype));
#undef AOTI_IS
}

#ifdef __CUDA_ARCH__
#define AOTI_ALIGNED(address, Type) __builtin_assume_aligned(address, sizeof(Type))
#else
#define AOTI_ALIGNED(address, Type) (address)
#endif

// Through memcpy, since the memory may have been written as another type.
template <class T>
AOTI_ANYWHERE T read(const void* address) {
  T value;
  memcpy(&value, AOTI_ALIGNED(address, T), sizeof(T));
  return value;
}

template <class T>
AOTI_ANYWHERE void write(void* address, T value) {
  memcpy(AOTI_ALIGNED(address, T), &value, sizeof(T));
}

// The type is a run-time switch, not a template, to keep the build short.
template <class T>
AOTI_ANYWHERE T load(const void* address, DType dtype) {
  switch (dtype) {
#define AOTI_CASE(name, Type) \
  case DType::k_##name:       \
    return static_cast<T>(read<Type>(address));
    AOTI_ARITHMETIC_DTYPES(AOTI_CASE)
#undef AOTI_CASE
    default:
      return T{};
  }
}

template <class T>
AOTI_ANYWHERE void store(void* address, DType dtype, T value) {
  switch (dtype) {
#define AOTI_CASE(name, Type)                 \
  case DType::k_##name:                       \
    write(address, static_cast<Type>(value)); \
    break;
    AOTI_ARITHMETIC_DTYPES(AOTI_CASE)
#undef AOTI_CASE
    default:
      break;
  }
}

AOTI_ANYWHERE inline void move_element(void* to, const void* from, int width) {
  if (width == 1) return write(to, read<uint8_t>(from));
  if (width == 2) return write(to, read<uint16_t>(from));
  if (width == 4) return write(to, read<uint32_t>(from));
  for (int at = 0; at < width; at += 8) {
    write(static_cast<char*>(to) + at, read<uint64_t>(static_cast<const char*>(from) + at));
  }
}

}  // namespace executorch_aoti::ops
