// The kinds of state that a sequence keeps between steps.
#pragma once

#include <functional>

#include "common/step.h"

namespace executorch_aoti::engine {

class State {
 public:
  virtual ~State() = default;

  // The most of its first `length` tokens from which it can go on, or from which a copy can.
  virtual int64_t resumable(int64_t length, bool as_a_copy) const = 0;

  // Becomes the first `length` tokens of a state of its own kind, which may be itself.
  virtual void take(const State& source, int64_t length) = 0;

  // Before the tokens from `start` to `end` are read.
  virtual void prepare(int64_t /*start*/, int64_t /*end*/) {}

  virtual void list_pages(std::vector<char*>& /*table*/, int64_t /*count*/) const {}
  virtual size_t bytes() const { return 0; }
};

// Keys and values in the program's own buffers, which hold one sequence.
class ProgramBuffers final : public State {
 public:
  int64_t resumable(int64_t length, bool as_a_copy) const override {
    return as_a_copy ? 0 : length;
  }
  void take(const State&, int64_t) override {}
};

// Pages of one size. It keeps some that are free, since a GPU's allocator stalls the work.
class PagePool {
 public:
  PagePool(size_t page_bytes, std::function<Memory(size_t)> allocate)
      : page_bytes_(page_bytes), allocate_(std::move(allocate)) {}

  Memory take();  // The pool must outlive it.
  void drop_free_pages() { free_.clear(); }

  size_t page_bytes() const { return page_bytes_; }
  size_t bytes_in_use() const { return in_use_ * page_bytes_; }

 private:
  size_t page_bytes_;
  std::function<Memory(size_t)> allocate_;
  std::vector<Memory> free_;
  size_t in_use_ = 0;
};

// Keys and values of the layers that have one window, or none. Sequences share whole pages.
class PagedKeys final : public State {
 public:
  PagedKeys(PagePool& pool, int64_t window) : pool_(pool), window_(window) {}

  int64_t resumable(int64_t length, bool as_a_copy) const override;
  void take(const State& source, int64_t length) override;
  void prepare(int64_t start, int64_t end) override;
  void list_pages(std::vector<char*>& table, int64_t count) const override;
  size_t bytes() const override;

 private:
  size_t first_page_for(int64_t position) const;

  PagePool& pool_;
  int64_t window_;
  std::vector<Memory> pages_;  // Null before the window.
};

// What recurrent layers have made of all tokens so far, in one page. It can only go on.
class Recurrent final : public State {
 public:
  explicit Recurrent(PagePool& pool) : pool_(pool) {}

  int64_t resumable(int64_t length, bool as_a_copy) const override {
    return !as_a_copy && length == length_ ? length : 0;
  }
  void take(const State&, int64_t length) override {
    if (!(length_ = length)) page_.reset();
  }
  void prepare(int64_t, int64_t end) override {
    if (!page_) page_ = pool_.take();
    length_ = end;
  }
  void list_pages(std::vector<char*>& table, int64_t count) const override {
    table.insert(table.end(), count, static_cast<char*>(page_.get()));
  }
  size_t bytes() const override { return page_ ? pool_.page_bytes() : 0; }

 private:
  PagePool& pool_;
  Memory page_;
  int64_t length_ = 0;
};

inline int64_t pages_for(int64_t tokens) { return (tokens + kPageTokens - 1) / kPageTokens; }

}  // namespace executorch_aoti::engine
