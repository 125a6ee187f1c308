#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace executorch_aoti {

// Name, code and size. torch and ExecuTorch give these types the same codes.
#define AOTI_DTYPES(X)      \
  X(uint8, 0, 1)            \
  X(int8, 1, 1)             \
  X(int16, 2, 2)            \
  X(int32, 3, 4)            \
  X(int64, 4, 8)            \
  X(float16, 5, 2)          \
  X(float32, 6, 4)          \
  X(float64, 7, 8)          \
  X(complex32, 8, 4)        \
  X(complex64, 9, 8)        \
  X(complex128, 10, 16)     \
  X(bool, 11, 1)            \
  X(bfloat16, 15, 2)        \
  X(float8_e5m2, 23, 1)     \
  X(float8_e4m3fn, 24, 1)   \
  X(float8_e5m2fnuz, 25, 1) \
  X(float8_e4m3fnuz, 26, 1) \
  X(uint16, 27, 2)          \
  X(uint32, 28, 4)          \
  X(uint64, 29, 8)          \
  X(float8_e8m0fnu, 44, 1)  \
  X(float4_e2m1fn_x2, 45, 1)

enum class DType : int32_t {
#define AOTI_ENUMERATOR(name, code, size) k_##name = code,
  AOTI_DTYPES(AOTI_ENUMERATOR)
#undef AOTI_ENUMERATOR
};

// Zero for a code that is not in the table.
constexpr size_t size_of(DType dtype) {
  switch (dtype) {
#define AOTI_CASE(name, code, size) \
  case DType::k_##name:             \
    return size;
    AOTI_DTYPES(AOTI_CASE)
#undef AOTI_CASE
  }
  return 0;
}

inline std::string name_of(DType dtype) {
  switch (dtype) {
#define AOTI_CASE(name, code, size) \
  case DType::k_##name:             \
    return #name;
    AOTI_DTYPES(AOTI_CASE)
#undef AOTI_CASE
  }
  return "dtype " + std::to_string(static_cast<int32_t>(dtype));
}

constexpr bool is_half(DType dtype) {
  return dtype == DType::k_float16 || dtype == DType::k_bfloat16;
}

constexpr bool is_floating(DType dtype) {
  return is_half(dtype) || dtype == DType::k_float32 || dtype == DType::k_float64;
}

}  // namespace executorch_aoti
