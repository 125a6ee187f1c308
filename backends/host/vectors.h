// Vectors of eight lanes, where the compiler has them. On x86-64 they need AVX2, which only the
// functions marked AOTI_VECTORS use, and only if AOTI_HAS_VECTORS.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(__GNUC__) && defined(__x86_64__)
#define AOTI_VECTORS __attribute__((target("avx2,fma")))
#define AOTI_HAS_VECTORS (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#elif defined(__GNUC__)
#define AOTI_VECTORS
#define AOTI_HAS_VECTORS true
#endif

#ifdef AOTI_VECTORS
namespace executorch_aoti::vectors {

constexpr int kLanes = 8;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Signed = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

template <class Vector = Floats>
AOTI_VECTORS inline Vector vector_at(const void* address) {
  Vector vector;
  std::memcpy(&vector, address, sizeof(vector));
  return vector;
}

template <class Vector>
AOTI_VECTORS inline void store(void* address, Vector vector) {
  std::memcpy(address, &vector, sizeof(vector));
}

// The sums of neighbours: in each half, two of `a` and then two of `b`.
AOTI_VECTORS inline Floats paired(Floats a, Floats b) {
  return Floats{a[0], a[2], b[0], b[2], a[4], a[6], b[4], b[6]} +
         Floats{a[1], a[3], b[1], b[3], a[5], a[7], b[5], b[7]};
}

// The first four lanes get the total of a vector each.
AOTI_VECTORS inline Floats totals_of(const Floats (&four)[4]) {
  const Floats s = paired(paired(four[0], four[1]), paired(four[2], four[3]));
  return s + Floats{s[4], s[5], s[6], s[7], s[0], s[1], s[2], s[3]};
}

}  // namespace executorch_aoti::vectors
#endif
