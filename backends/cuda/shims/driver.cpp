#include "cuda/shims/driver.h"

#include <cuda.h>
#include <executorch_aoti/cuda_platform.h>

#include "common/shim.h"
#include "cuda/shims/vendor.h"

namespace executorch_aoti::cuda {
namespace {

struct Driver {
#ifdef _WIN32
  SharedLibrary library = SharedLibrary::open("nvcuda.dll");
#else
  SharedLibrary library = SharedLibrary::open("libcuda.so.1");
#endif
  AOTI_VENDOR_FUNCTION(cuModuleLoadData)
  AOTI_VENDOR_FUNCTION(cuModuleUnload)
};

const Driver& driver() {
  static const auto& instance = *new Driver;
  return instance;
}

// Before torch 2.15 a model never unloads its kernels, so its context does.
CUresult CUDAAPI load_module(CUmodule* module, const void* image) {
  const CUresult status = driver().cuModuleLoadData(module, image);
  if (status == CUDA_SUCCESS) {
    context().resources[*module] = std::shared_ptr<void>(*module, [](CUmodule owned) {
      const CUresult unloaded = driver().cuModuleUnload(owned);
      // The driver's codes are the runtime's.
      warn(static_cast<cudaError_t>(unloaded), "cuModuleUnload");
    });
  }
  shim([&] {
    AOTI_CHECK(status != CUDA_ERROR_NO_BINARY_FOR_GPU && status != CUDA_ERROR_INVALID_PTX &&
                   status != CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
               DelegateInvalidCompatibility,
               "this program has no kernels that run on this GPU (sm_", device().architecture(),
               ") and driver. Export it on this kind of GPU");
  });
  return status;
}

CUresult CUDAAPI unload_module(CUmodule module) {
  context().resources.erase(module);
  return CUDA_SUCCESS;
}

}  // namespace

void* find_cuda_function(const std::string& name) {
  if (name == "cuModuleLoadData") return reinterpret_cast<void*>(load_module);
  if (name == "cuModuleUnload") return reinterpret_cast<void*>(unload_module);
  if (name.rfind("cuda", 0) != 0) return nullptr;
  // A model calls the runtime without linking it.
  static const SharedLibrary runtime =
      open_vendor_library("cudart", CUDART_VERSION / 1000, "nvidia-cuda-runtime");
  return runtime.find(name.c_str());
}

}  // namespace executorch_aoti::cuda
