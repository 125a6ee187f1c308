#pragma once

#include <functional>

#include "common/tensor.h"

namespace executorch_aoti {

// Memory for one model's intermediate tensors, for work that runs in order on one queue.
//
// Places are handed out first-fit in an endless address space, so a repeated run gets the same
// addresses, which is what a captured graph needs. A place past the end of the block is served by
// `overflow` instead, and the next `grow` makes the block large enough for it.
class Arena {
 public:
  using Allocate = std::function<Memory(size_t)>;

  Arena(Allocate block, Allocate overflow);

  Memory take(size_t bytes);
  bool outgrown() const { return needed_ > capacity_; }

  // No queued work may still use the old block.
  void grow();

  // Forgets a run that failed, so that its size is not asked for again.
  void forget_need() { needed_ = capacity_; }

 private:
  struct Gaps;

  Allocate allocate_block_;
  Allocate allocate_overflow_;
  std::shared_ptr<Gaps> gaps_;
  Memory block_;
  size_t capacity_ = 0;
  size_t needed_ = 0;
};

}  // namespace executorch_aoti
