// For files that define shims. torch's header declares them, so a wrong signature cannot compile.
#pragma once

#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <initializer_list>

#include "common/abi.h"
#include "common/failure.h"

// See custom_operators.h.
extern "C" AOTITorchError aoti_torch_custom_operator(const char*, const AtenTensorHandle*, int64_t,
                                                     const AtenTensorHandle*, int64_t,
                                                     const int64_t*, int64_t, const double*,
                                                     int64_t, void*);

// Our exporter calls this before each kernel: see timeline.h.
extern "C" AOTITorchError aoti_torch_mark(const char* kernel, const char* layers);

namespace executorch_aoti {

Context*& current_context();
inline Context& context() { return *current_context(); }
inline Device& device() { return context().device; }

inline Tensor& tensor_of(AtenTensorHandle handle) {
  AOTI_CHECK(handle, InvalidArgument, "the model passed a null tensor to a shim");
  return reinterpret_cast<Handle*>(handle)->tensor;
}

// Null for an optional argument that was left out.
inline const Tensor* optional_tensor(const AtenTensorHandle* handle) {
  return handle && *handle ? &tensor_of(*handle) : nullptr;
}

AtenTensorHandle new_handle(Tensor tensor);

// Runs a shim's body, and turns an exception into the status that the C interface wants.
template <class Body>
AOTITorchError shim(Body&& body) noexcept {
  try {
    body();
    return AOTI_TORCH_SUCCESS;
  } catch (...) {
    if (Context* now = current_context(); now && !now->failure) {
      now->failure = std::current_exception();
    }
    return AOTI_TORCH_FAILURE;
  }
}

// A flavour's table is its own list of names, in a .inc file, after the tensor shims.
using ShimTable = std::map<std::string, void*>;
ShimTable with_tensor_shims(ShimTable table);

inline void* find_in(const ShimTable& table, const std::string& name) {
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

#define AOTI_SHIM(name) {#name, reinterpret_cast<void*>(&name)},

}  // namespace executorch_aoti
