// From sm_90 on, a kernel may start while the one before it still runs, which hides the
// microseconds between them. Every kernel that `launch` starts calls `await_earlier_kernels`
// before it touches memory that a kernel may write, and reads without __ldg, which the compiler
// may move before the wait.
#pragma once

#include <cstdint>

namespace executorch_aoti::cuda {

constexpr int kFirstOverlappingArchitecture = 90;

// Also lets the next kernel start, up to its own wait.
__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;\n\tgriddepcontrol.wait;" ::: "memory");
#endif
}

// Safe before the wait, since all writes go through L2. Takes whole 16-byte words.
__device__ inline void prefetch_to_l2([[maybe_unused]] const void* data,
                                      [[maybe_unused]] uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(data), "r"(bytes) : "memory");
#endif
}

// For what nobody reads again, and so should displace nothing from the caches.
__device__ inline uint4 load_once(const uint4* from) {
#if __CUDA_ARCH__ >= 800
  uint64_t policy;
  uint4 words;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  asm volatile("ld.global.L1::no_allocate.L2::cache_hint.L2::256B.v4.u32 {%0,%1,%2,%3}, [%4], %5;"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(from), "l"(policy));
  return words;
#else
  return *from;
#endif
}

#if __CUDA_ARCH__ >= 800
// The same into shared memory, without waiting.
__device__ inline void start_copying_once(uint4* to, const uint4* from) {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(address),
               "l"(from), "l"(policy)
               : "memory");
}
#endif

}  // namespace executorch_aoti::cuda
