// cuBLASLt and cuDNN are large, so each is loaded only for a model that calls it.
#pragma once

#include <map>
#include <stdexcept>

#include "common/platform.h"
#include "common/shim.h"

namespace executorch_aoti::cuda {

// Loads an NVIDIA library by its name and major version. `wheel` is what to install if that fails.
SharedLibrary open_vendor_library(const std::string& name, int major, const std::string& wheel);

template <class Function>
Function* required_function(const SharedLibrary& library, const char* name) {
  void* address = library.find(name);
  if (!address) throw std::runtime_error(std::string(name) + " is missing: its library is too old");
  return reinterpret_cast<Function*>(address);
}

// In a struct with a `library` member, declares a function of that library.
#define AOTI_VENDOR_FUNCTION(name) \
  decltype(&::name) name = required_function<decltype(::name)>(library, #name);

// One for each GPU, shared by all models, for the life of the process. The caller holds a lock.
template <class Handle, class Create>
Handle handle_of_this_gpu(Create create) {
  static std::map<int, Handle> handles;
  Handle& found = handles[device().index()];
  if (!found) {
    Handle created = nullptr;  // Kept only on success, so that a later call tries again.
    create(&created);
    found = created;
  }
  return found;
}

// Each fails, naming the fix, if the library cannot be loaded.
void require_cublas();
void require_cudnn();

// For a vendor's failure that names no cause. Fails as out of memory if the GPU is all but full.
void blame_a_full_gpu(const char* call);

}  // namespace executorch_aoti::cuda
