#include "module/backends.h"

#include <map>
#include <mutex>

#include "common/failure.h"

namespace executorch_aoti {
namespace {

// ExecuTorch's registries have no lock of their own.
std::mutex registry_mutex;

const std::map<std::string, std::string> kLibraryByBackend = {
    {kHostBackendId, "aoti_host_backend"},
    {kCudaBackendId, "aoti_cuda_backend"},
    {kPrivateStockBackendId, "aoti_cuda_backend"},
    {"XnnpackBackend", "executorch_backend_xnnpack"},
};

}  // namespace

const Delegate* require_backend(const std::string& id) {
  const std::lock_guard lock(registry_mutex);
  const auto known = kLibraryByBackend.find(id);
  const bool ours = known != kLibraryByBackend.end() && known->second.rfind("aoti_", 0) == 0;
  if (!executorch::runtime::get_backend_class(id.c_str()) && known != kLibraryByBackend.end()) {
    try {
      SharedLibrary::open(library_file_name(known->second));
    } catch (const Failure& failure) {
      AOTI_FAIL(NotFound, "this program needs ", known->second, ", which could not be loaded (",
                failure.what(), "). Run `python install_executorch.py`",
                known->second == "aoti_cuda_backend" ? " on a machine with CUDA" : "");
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
