// Checksums of weights, taken piece by piece as threads copy them. docs/formats.md defines
// them.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>
#include <vector>

namespace executorch_aoti {

// Small enough to stay in a core's cache between its copy and its hash.
inline constexpr size_t kPieceBytes = 512 << 10;

using Checksum = std::atomic<uint64_t>;

struct Piece {
  char* to;  // Null if it stays where it is.
  std::string_view from;
  size_t offset;       // Within the whole.
  Checksum* checksum;  // Of the whole. Null if none is wanted.

  // `copy` holds the same bytes as `from`.
  void add_to_checksum(const char* copy) const;
};

void append_pieces(std::vector<Piece>& pieces, void* to, std::string_view from, Checksum* checksum);
size_t total_bytes(const std::vector<Piece>& pieces);

void copy_and_hash(const std::vector<Piece>& pieces, int threads);
uint64_t checksum_of(std::string_view bytes, int threads);

}  // namespace executorch_aoti
