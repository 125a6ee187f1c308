#include "module/backends.h"

#include <mutex>

#include "common/failure.h"

namespace executorch_aoti {
namespace {

// ExecuTorch's registries have no lock of their own.
std::mutex registry_mutex;

// Empty for a backend that we cannot load.
std::string library_of(const std::string& id) {
  const std::string stored = id == kPrivateStockBackendId ? kStockBackendId : id;
  for (const contract::Backend& backend : contract::kBackends) {
    if (stored == backend.id) return backend.library;
  }
  return "";
}

}  // namespace

const Delegate* require_backend(const std::string& id) {
  const std::lock_guard lock(registry_mutex);
  const std::string library = library_of(id);
  // The stock id itself may be taken by ExecuTorch's own delegate.
  const bool ours = library.rfind("aoti_", 0) == 0 && id != kStockBackendId;
  if (!executorch::runtime::get_backend_class(id.c_str()) && !library.empty()) {
    try {
      SharedLibrary::open(library_file_name(library));
    } catch (const Failure& failure) {
      AOTI_FAIL(NotFound, "this program needs ", library, ", which could not be loaded (",
                failure.what(), "). Run `python install_executorch.py`",
                library == "aoti_cuda_backend" ? " on a machine with CUDA" : "");
    }
  }
  const auto* backend = executorch::runtime::get_backend_class(id.c_str());
  AOTI_CHECK(backend, NotFound, "this program was exported for another backend, ", id,
             ". Run it where that is installed, or export it with executorch_aoti.export");
  return ours ? static_cast<const Delegate*>(backend) : nullptr;
}

void require_host_kernels() {
  const std::lock_guard lock(registry_mutex);
  SharedLibrary::open(library_file_name("executorch_kernels_optimized"));
}

}  // namespace executorch_aoti
