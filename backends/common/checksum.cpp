#include "common/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>

#include "common/threads.h"

namespace executorch_aoti {
namespace {

constexpr size_t kFewestBytesForThreads = 32 << 20;

}  // namespace

void Piece::add_to_checksum(const char* copy) const {
  if (checksum) *checksum += XXH3_64bits_withSeed(copy, from.size(), offset);
}

void append_pieces(std::vector<Piece>& pieces, void* to, std::string_view from,
                   Checksum* checksum) {
  for (size_t offset = 0; offset < from.size(); offset += kPieceBytes) {
    pieces.push_back({to ? static_cast<char*>(to) + offset : nullptr,
                      from.substr(offset, kPieceBytes), offset, checksum});
  }
}

size_t total_bytes(const std::vector<Piece>& pieces) {
  size_t total = 0;
  for (const Piece& piece : pieces) total += piece.from.size();
  return total;
}

void copy_and_hash(const std::vector<Piece>& pieces, int threads) {
  if (total_bytes(pieces) < kFewestBytesForThreads) threads = 1;
  share_out(static_cast<int64_t>(pieces.size()), threads, [&](int64_t index) {
    const Piece& piece = pieces[index];
    if (piece.to) std::memcpy(piece.to, piece.from.data(), piece.from.size());
    piece.add_to_checksum(piece.to ? piece.to : piece.from.data());
  });
}

uint64_t checksum_of(std::string_view bytes, int threads) {
  Checksum checksum = 0;
  std::vector<Piece> pieces;
  append_pieces(pieces, nullptr, bytes, &checksum);
  copy_and_hash(pieces, threads);
  return checksum;
}

}  // namespace executorch_aoti
