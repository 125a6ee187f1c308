#pragma once

#include <executorch_aoti/cuda_platform.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "cuda/kernels/overlap.cuh"
#include "cuda/kernels/overlap_support.h"

namespace executorch_aoti::cuda {

constexpr int kThreads = 256;
constexpr size_t kMostSharedBytesUnasked = 48 << 10;

template <int>
__global__ void do_nothing() {}

// The architecture that our kernels were compiled for, which can be older than the present GPU.
inline int compiled_architecture() {
  thread_local std::pair<int, int> known{-1, 0};
  int device = 0;
  EXECUTORCH_AOTI_CUDA_CHECK(cudaGetDevice(&device));
  if (device != known.first) {
    cudaFuncAttributes attributes;
    EXECUTORCH_AOTI_CUDA_CHECK(cudaFuncGetAttributes(&attributes, do_nothing<0>));
    known = {device, attributes.ptxVersion};
  }
  return known.second;
}

inline int attribute_of_this_gpu(cudaDeviceAttr attribute) {
  int device = 0, value = 0;
  EXECUTORCH_AOTI_CUDA_CHECK(cudaGetDevice(&device));
  EXECUTORCH_AOTI_CUDA_CHECK(cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

inline int processors() { return attribute_of_this_gpu(cudaDevAttrMultiProcessorCount); }
inline size_t most_shared_bytes() {
  return attribute_of_this_gpu(cudaDevAttrMaxSharedMemoryPerBlockOptin);
}

struct BlockSize {
  BlockSize(int thread_count, size_t bytes = 0) : threads(thread_count), shared_bytes(bytes) {}

  int threads;
  size_t shared_bytes;
};

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), dim3 blocks, BlockSize size, void* stream,
            const Arguments&... arguments) {
  if (size.shared_bytes > kMostSharedBytesUnasked) {
    EXECUTORCH_AOTI_CUDA_CHECK(cudaFuncSetAttribute(
        kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(size.shared_bytes)));
  }
  cudaLaunchAttribute overlap = {};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {};
  config.attrs = &overlap;
  config.numAttrs =
      compiled_architecture() >= kFirstOverlappingArchitecture && driver_can_overlap();
  config.gridDim = blocks;
  config.blockDim = size.threads;
  config.dynamicSmemBytes = size.shared_bytes;
  config.stream = static_cast<cudaStream_t>(stream);
  EXECUTORCH_AOTI_CUDA_CHECK(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// A grid has at most 65,535 blocks along y, so a product of more rows is launched in parts.
template <class Product, class Launch>
void for_each_part(const Product& whole, int rows_in_a_block, const Launch& launch_part) {
  const int64_t most = int64_t{65535} * rows_in_a_block;
  for (int64_t first = 0; first < whole.rows; first += most) {
    Product part = whole;
    part.x += first * whole.depth;
    part.out += first * whole.columns;
    part.rows = static_cast<int>(std::min(most, whole.rows - first));
    launch_part(part);
  }
}

template <class Body>
__global__ void for_each_element(int64_t count, const Body body) {
  await_earlier_kernels();
  const int64_t step = int64_t{gridDim.x} * kThreads;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < count; i += step) body(i);
}

// The GPU's counterpart of ops::HostLoop.
struct DeviceLoop {
  static constexpr int kLanes = 1;

  void* stream;

  template <class Body>
  void operator()(int64_t count, const Body& body) const {
    if (count == 0) return;
    const auto blocks =
        static_cast<unsigned>(std::min<int64_t>((count - 1) / kThreads + 1, 1 << 16));
    launch(for_each_element<Body>, blocks, kThreads, stream, count, body);
  }
};

// Elements that are loaded and stored with one instruction.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Packet {
  T values[kCount];
};

}  // namespace executorch_aoti::cuda
