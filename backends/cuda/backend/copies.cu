#include <atomic>
#include <thread>

#include "common/copy.h"
#include "common/threads.h"
#include "cuda/backend/copies.h"
#include "cuda/kernels/launch.cuh"

namespace executorch_aoti::cuda {
namespace {

// Up to here a kernel is quicker than the copy engine, whose hand-overs cost microseconds.
constexpr size_t kLargestKernelCopy = 384 << 10;
constexpr size_t kUploadPiece = 256 << 10;
constexpr int kMostUploadThreads = 8;  // These fill the bus.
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

bool is_pinned(const void* data) {
  cudaPointerAttributes attributes;
  EXECUTORCH_AOTI_CUDA_CHECK(cudaPointerGetAttributes(&attributes, data));
  return attributes.type == cudaMemoryTypeHost && attributes.devicePointer == data;
}

void upload_through(void* staging, void* to, const void* from, size_t bytes, int threads,
                    cudaStream_t stream) {
  const auto pieces = static_cast<int64_t>((bytes - 1) / kUploadPiece + 1);
  std::vector<std::atomic<bool>> is_staged(pieces);
  int64_t sent = 0;
  // Only the caller talks to CUDA, and sends at once all that has become ready.
  const auto send = [&] {
    const size_t start = sent * kUploadPiece;
    while (sent < pieces && is_staged[sent]) ++sent;
    const size_t end = std::min(sent * kUploadPiece, bytes);
    if (start >= end) return;
    EXECUTORCH_AOTI_CUDA_CHECK(cudaMemcpyAsync(static_cast<char*>(to) + start,
                                               static_cast<char*>(staging) + start, end - start,
                                               cudaMemcpyHostToDevice, stream));
  };
  const auto caller = std::this_thread::get_id();
  share_out(pieces, std::min(threads, kMostUploadThreads), [&](int64_t piece) {
    const size_t start = piece * kUploadPiece;
    std::memcpy(static_cast<char*>(staging) + start, static_cast<const char*>(from) + start,
                std::min(kUploadPiece, bytes - start));
    is_staged[piece] = true;
    if (std::this_thread::get_id() == caller) send();
  });
  send();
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
