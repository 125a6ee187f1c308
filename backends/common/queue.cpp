#include "common/queue.h"

#include <utility>

#include "common/failure.h"

namespace executorch_aoti {

Fault& Queue::fault() {
  if (!fault_) {
    fault_ = allocate_fault();
    *static_cast<Fault*>(fault_.get()) = {};
  }
  return *static_cast<Fault*>(fault_.get());
}

void Queue::raise_fault(const char* when) {
  if (!has_fault()) return;
  ++faults_raised;
  refuse(std::exchange(fault(), {}), when);
}

void refuse(const Fault& fault, const char* when) {
  // A check of a truth value is an assertion, and its text says all.
  const bool is_assertion = fault.lowest == 1 && fault.highest == 1;
  AOTI_FAIL(InvalidArgument, when, fault.what,
            is_assertion ? ""
                         : concat(" is ", fault.value, ", but must be from ", fault.lowest, " to ",
                                  fault.highest),
            ". Check the inputs' values. That call may have written to the model's buffers: "
            "reset() restores them");
}

}  // namespace executorch_aoti
