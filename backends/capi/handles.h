// What the two halves of the C interface share.
#pragma once

#include <cstring>

#include "capi/executorch_aoti.h"
#include "common/failure.h"
#include "engine/engine.h"

struct executorch_aoti_model {
  std::shared_ptr<executorch_aoti::Module> module;
  std::optional<int64_t> max_length, max_sessions;

  // Made for the first session, since only a language model has one.
  std::mutex mutex;
  std::shared_ptr<executorch_aoti::engine::Engine> engine;
};

namespace executorch_aoti::capi {

executorch_aoti_status note_failure(const std::exception& error);

template <class Body>
executorch_aoti_status guarded(Body&& body) noexcept {
  try {
    body();
    return EXECUTORCH_AOTI_OK;
  } catch (const std::exception& error) {
    return note_failure(error);
  }
}

template <class T>
T& required(T* pointer, const char* name) {
  AOTI_CHECK(pointer, InvalidArgument, name, " is null");
  return *pointer;
}

template <class T>
std::optional<T> unless_zero(T value) {
  return value == T{} ? std::nullopt : std::optional(value);
}

// A caller that was compiled with an earlier header has fewer fields.
template <class Options>
Options whole(const Options& given) {
  AOTI_CHECK(given.size >= sizeof(size_t) && given.size <= sizeof(Options), InvalidArgument,
             "a struct's size is ", given.size,
             ". Set it with sizeof, and use a library that is as new as the header");
  Options options{};
  std::memcpy(&options, &given, given.size);
  return options;
}

}  // namespace executorch_aoti::capi
