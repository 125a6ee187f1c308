#include "common/copy.h"
#include "cuda/backend/copies.h"
#include "cuda/kernels/launch.cuh"

namespace executorch_aoti::cuda {
namespace {

// Up to here a kernel is quicker than the copy engine, whose hand-overs cost microseconds.
constexpr size_t kLargestKernelCopy = 384 << 10;
constexpr int64_t kShortestRowForEngine = 4096;

struct CopyChunk {
  char* to;
  const char* from;
  int64_t bytes;

  __device__ void operator()(int64_t i) const {
    if (16 * (i + 1) <= bytes) {
      reinterpret_cast<uint4*>(to)[i] = reinterpret_cast<const uint4*>(from)[i];
    } else {
      for (int64_t at = 16 * i; at < bytes; ++at) to[at] = from[at];
    }
  }
};

}  // namespace

void copy_bytes(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  if (is_aligned(to, 16) && is_aligned(from, 16) && bytes <= kLargestKernelCopy) {
    const auto size = static_cast<int64_t>(bytes);
    DeviceLoop{stream}((size + 15) / 16,
                       CopyChunk{static_cast<char*>(to), static_cast<const char*>(from), size});
  } else {
    EXECUTORCH_AOTI_CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
  }
}

void copy_on_device(const Tensor& to, const Tensor& from, cudaStream_t stream) {
  if (ops::is_byte_copy(to, from)) {
    copy_bytes(to.data(), from.data(), to.nbytes(), stream);
  } else {
    ops::copy_elements(DeviceLoop{stream}, to, from);
  }
}

bool download_rows(void* to, const Tensor& from, cudaStream_t stream) {
  const ops::Strided rows(from);
  const int64_t width = rows.sizes[0] * rows.steps[0];
  if (rows.rank != 2 || rows.steps[0] != static_cast<int64_t>(size_of(from.dtype)) ||
      width < kShortestRowForEngine || rows.steps[1] < width || rows.steps[1] > INT32_MAX) {
    return false;
  }
  EXECUTORCH_AOTI_CUDA_CHECK(cudaMemcpy2DAsync(to, width, rows.data, rows.steps[1], width,
                                               rows.sizes[1], cudaMemcpyDeviceToHost, stream));
  return true;
}

}  // namespace executorch_aoti::cuda
