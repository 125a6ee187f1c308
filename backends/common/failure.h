// How anything in the delegate fails. Exceptions stay inside: they become status codes at the
// C interface of the shims and at ExecuTorch's backend interface.
#pragma once

#include <executorch/runtime/core/error.h>

#include <new>
#include <sstream>
#include <stdexcept>
#include <string>

namespace executorch_aoti {

using ErrorCode = executorch::runtime::Error;

class Failure : public std::runtime_error {
 public:
  Failure(ErrorCode code, const std::string& message) : runtime_error(message), code_(code) {}
  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

// The compiled model reported it. AOTInductor's status numbers are not ExecuTorch's error codes.
class ModelFailure : public Failure {
 public:
  explicit ModelFailure(const std::string& message)
      : Failure(ErrorCode::Internal, "AOTInductor error: " + message) {}
};

inline ErrorCode code_of(const std::exception& error) {
  if (const auto* failure = dynamic_cast<const Failure*>(&error)) return failure->code();
  return dynamic_cast<const std::bad_alloc*>(&error) ? ErrorCode::MemoryAllocationFailed
                                                     : ErrorCode::Internal;
}

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

}  // namespace executorch_aoti

#define AOTI_FAIL(code, ...)                                           \
  throw ::executorch_aoti::Failure(::executorch_aoti::ErrorCode::code, \
                                   ::executorch_aoti::concat(__VA_ARGS__))

#define AOTI_CHECK(condition, code, ...)            \
  do {                                              \
    if (!(condition)) AOTI_FAIL(code, __VA_ARGS__); \
  } while (false)
