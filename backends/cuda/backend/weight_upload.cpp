#include "cuda/backend/weight_upload.h"

#include <executorch_aoti/cuda_allocator.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>

namespace executorch_aoti::cuda {
namespace {

constexpr size_t kThreads = 4;
constexpr size_t kPieceBytes = 512 << 10;
constexpr size_t kFewestBytes = 32 << 20;

struct Piece {
  char* to;
  const char* from;
  size_t bytes;
};

std::vector<Piece> in_pieces(const std::vector<Transfer>& transfers) {
  std::vector<Piece> pieces;
  for (const auto& [to, from] : transfers) {
    for (size_t done = 0; done < to.nbytes(); done += kPieceBytes) {
      pieces.push_back({to.data<char>() + done, from.data<char>() + done,
                        std::min(kPieceBytes, to.nbytes() - done)});
    }
  }
  return pieces;
}

}  // namespace

bool upload_with_threads(const std::vector<Transfer>& transfers, int device_index) {
  size_t total = 0;
  for (const Transfer& each : transfers) total += each.to.nbytes();
  if (total < kFewestBytes) return false;

  const std::vector<Piece> pieces = in_pieces(transfers);
  const Memory pinned = allocate_pinned(kThreads * kPieceBytes);
  std::atomic<size_t> next = 0;
  const auto work = [&](char* staging) {
    const DeviceGuard guard(device_index);
    const Stream stream;
    for (size_t i = next++; i < pieces.size(); i = next++) {
      std::memcpy(staging, pieces[i].from, pieces[i].bytes);
      EXECUTORCH_AOTI_CUDA_CHECK(cudaMemcpyAsync(pieces[i].to, staging, pieces[i].bytes,
                                                 cudaMemcpyHostToDevice, stream.get()));
      stream.synchronize();
    }
  };
  std::vector<std::future<void>> workers;
  for (size_t i = 0; i < kThreads; ++i) {
    workers.push_back(
        std::async(std::launch::async, work, static_cast<char*>(pinned.get()) + i * kPieceBytes));
  }
  for (auto& worker : workers) worker.get();
  return true;
}

}  // namespace executorch_aoti::cuda
