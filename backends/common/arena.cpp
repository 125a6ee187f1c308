#include "common/arena.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

namespace executorch_aoti {
namespace {

constexpr size_t kAlignment = 256;

}  // namespace

struct Arena::Gaps {
  std::map<size_t, size_t> end_by_start{{0, std::numeric_limits<size_t>::max()}};

  size_t claim(size_t bytes) {
    auto gap = std::find_if(end_by_start.begin(), end_by_start.end(),
                            [&](const auto& each) { return each.second - each.first >= bytes; });
    const auto [start, end] = *gap;
    end_by_start.erase(gap);
    if (start + bytes < end) end_by_start.emplace(start + bytes, end);
    return start;
  }

  void release(size_t start, size_t end) {
    if (auto next = end_by_start.find(end); next != end_by_start.end()) {
      end = next->second;
      end_by_start.erase(next);
    }
    auto after = end_by_start.lower_bound(start);
    if (after != end_by_start.begin() && std::prev(after)->second == start) {
      std::prev(after)->second = end;
    } else {
      end_by_start.emplace(start, end);
    }
  }
};

Arena::Arena(Allocate block, Allocate overflow)
    : allocate_block_(std::move(block)),
      allocate_overflow_(std::move(overflow)),
      gaps_(std::make_shared<Gaps>()) {}

Memory Arena::take(size_t bytes) {
  struct Lease {
    Lease(std::shared_ptr<Gaps> from, size_t size)
        : gaps(std::move(from)), start(gaps->claim(size)), end(start + size) {}
    Lease(const Lease&) = delete;
    ~Lease() { gaps->release(start, end); }

    std::shared_ptr<Gaps> gaps;
    size_t start;
    size_t end;
    Memory memory;
  };
  bytes = round_up(std::max<size_t>(bytes, 1), kAlignment);
  const auto lease = std::make_shared<Lease>(gaps_, bytes);
  const bool fits = lease->end <= capacity_;
  lease->memory = fits ? block_ : allocate_overflow_(bytes);
  needed_ = std::max(needed_, lease->end);
  return Memory(lease, static_cast<char*>(lease->memory.get()) + (fits ? lease->start : 0));
}

void Arena::grow() {
  // Headroom keeps slowly growing shapes from replacing the block on every call.
  const size_t bytes = std::max(std::exchange(needed_, 0), capacity_ + capacity_ / 4);
  block_.reset();
  capacity_ = 0;
  block_ = allocate_block_(bytes);
  capacity_ = bytes;
}

}  // namespace executorch_aoti
