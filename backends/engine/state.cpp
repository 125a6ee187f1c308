#include "engine/state.h"

#include <algorithm>

namespace executorch_aoti::engine {
namespace {

constexpr size_t kMostFreeBytes = size_t{128} << 20;

}  // namespace

Memory PagePool::take() {
  if (free_.empty()) free_.push_back(allocate_(page_bytes_));
  Memory page = std::move(free_.back());
  free_.pop_back();
  ++in_use_;
  return {page.get(), [this, page](void*) {
            --in_use_;
            if (free_.size() * page_bytes_ < kMostFreeBytes) free_.push_back(page);
          }};
}

size_t PagedKeys::first_page_for(int64_t position) const {
  return window_ ? static_cast<size_t>(std::max<int64_t>(position + 1 - window_, 0) / kPageTokens)
                 : 0;
}

int64_t PagedKeys::resumable(int64_t length, bool as_a_copy) const {
  // The page in which it would go on writing must be its alone.
  if (length % kPageTokens && (as_a_copy || pages_[length / kPageTokens].use_count() > 1)) {
    length -= length % kPageTokens;
  }
  const size_t first = first_page_for(length);
  return first < pages_.size() && pages_[first] ? length : 0;
}

void PagedKeys::take(const State& source, int64_t length) {
  const auto& pages = static_cast<const PagedKeys&>(source).pages_;
  pages_ = std::vector(pages.begin(), pages.begin() + pages_for(length));
}

void PagedKeys::prepare(int64_t start, int64_t end) {
  for (size_t page = first_page_for(start); page > 0 && pages_[page - 1]; --page) {
    pages_[page - 1].reset();
  }
  while (static_cast<int64_t>(pages_.size()) < pages_for(end)) pages_.push_back(pool_.take());
}

void PagedKeys::list_pages(std::vector<char*>& table, int64_t count) const {
  for (int64_t page = 0; page < count; ++page) {
    table.push_back(static_cast<char*>(pages_[page].get()));
  }
}

size_t PagedKeys::bytes() const {
  return (pages_.size() - std::count(pages_.begin(), pages_.end(), nullptr)) * pool_.page_bytes();
}

}  // namespace executorch_aoti::engine
