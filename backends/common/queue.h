#pragma once

#include <atomic>
#include <map>
#include <set>
#include <string>

#include "common/tensor.h"

namespace executorch_aoti {

// A value that a check in a running model refused. The host and the device can both reach it.
struct Fault {
  const char* what;  // Null while there is none.
  int64_t value;
  int64_t lowest;
  int64_t highest;
};

// One layer's keys and values, for calls that are no step of the engine.
struct OwnCache {
  char* pages_at(size_t offset) const { return static_cast<char*>(pages.get()) + offset; }

  Memory pages;
  size_t bytes;
  Memory row;  // A Row, and its table of those pages.
};

// The one line of work of a loaded program. All its handles share it, so their calls take effect
// in the order made, and draw from one sequence of random numbers.
class Queue {
 public:
  virtual ~Queue() = default;

  // Where checks record a fault. It is made when the first of them asks.
  Fault& fault();

  // A copy of the text that stays for as long as a fault may point to it.
  const char* keep(const char* text) { return texts_.emplace(text).first->c_str(); }

  // Throws a recorded fault, and forgets it. No queued work may still record one.
  void raise_fault(const char* when = "");

  bool has_checks() const { return fault_ != nullptr; }
  bool has_fault() const { return fault_ && static_cast<volatile Fault*>(fault_.get())->what; }

  bool has_queued_calls = false;  // Whose faults nobody has looked for yet.
  uint64_t faults_raised = 0;
  std::atomic<uint64_t> plain_uses = 0;    // Resets, and calls that are no step of the engine.
  std::map<int64_t, OwnCache> own_caches;  // By layer.
  Memory random_counter;
  int64_t seeded_process = 0;

 protected:
  virtual Memory allocate_fault() { return allocate_host(sizeof(Fault)); }

 private:
  Memory fault_;
  std::set<std::string> texts_;
};

[[noreturn]] void refuse(const Fault& fault, const char* when = "");

}  // namespace executorch_aoti
