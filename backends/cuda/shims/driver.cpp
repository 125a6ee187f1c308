#include "cuda/shims/driver.h"

#include <cuda.h>
#include <executorch_aoti/cuda_platform.h>

#include "common/shim.h"
#include "cuda/kernels/overlap_support.h"
#include "cuda/shims/vendor.h"

namespace executorch_aoti::cuda {
namespace {

struct Driver {
#ifdef _WIN32
  SharedLibrary library = SharedLibrary::open("nvcuda.dll");
#else
  SharedLibrary library = SharedLibrary::open("libcuda.so.1");
#endif
  AOTI_VENDOR_FUNCTION(cuFuncGetModule)
  AOTI_VENDOR_FUNCTION(cuLaunchKernelEx)
  AOTI_VENDOR_FUNCTION(cuModuleGetFunction)
  AOTI_VENDOR_FUNCTION(cuModuleLoadData)
  AOTI_VENDOR_FUNCTION(cuModuleUnload)
};

const Driver& driver() {
  static const auto& instance = *new Driver;
  return instance;
}

// Before torch 2.15 a model never unloads its kernels, so its context does.
class LoadedModule {
 public:
  explicit LoadedModule(CUmodule module) : module_(module) {
    CUfunction marker = nullptr;
    may_overlap_ = driver_can_overlap() &&
                   driver().cuModuleGetFunction(&marker, module, kAwaitsMarker) == CUDA_SUCCESS;
  }
  LoadedModule(const LoadedModule&) = delete;
  ~LoadedModule() {
    // The driver's codes are the runtime's.
    warn(static_cast<cudaError_t>(driver().cuModuleUnload(module_)), "cuModuleUnload");
  }

  bool may_overlap() const { return may_overlap_; }

 private:
  // Our exporter adds this to each module whose kernel it made wait: see gpu_kernels.py.
  static constexpr const char* kAwaitsMarker = "executorch_aoti_awaits";

  CUmodule module_;
  bool may_overlap_;
};

CUresult CUDAAPI load_module(CUmodule* module, const void* image) {
  const CUresult status = driver().cuModuleLoadData(module, image);
  if (status == CUDA_SUCCESS)
    context().resources[*module] = std::make_shared<LoadedModule>(*module);
  shim([&] {
    AOTI_CHECK(status != CUDA_ERROR_UNSUPPORTED_PTX_VERSION, DelegateInvalidCompatibility,
               "this program has only PTX for this GPU, of a later CUDA than the driver's. Update "
               "the driver, or export it with architectures=[",
               device().architecture(), "]");
    AOTI_CHECK(status != CUDA_ERROR_NO_BINARY_FOR_GPU && status != CUDA_ERROR_INVALID_PTX,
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

CUresult CUDAAPI launch_kernel(CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                               unsigned block_x, unsigned block_y, unsigned block_z,
                               unsigned shared_bytes, CUstream stream, void** arguments,
                               void** extra) {
  CUmodule module = nullptr;
  if (const CUresult status = driver().cuFuncGetModule(&module, kernel)) return status;
  const auto found = context().resources.find(module);
  const bool overlaps = found != context().resources.end() &&
                        static_cast<LoadedModule*>(found->second.get())->may_overlap();
  CUlaunchAttribute overlap = {};
  overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  overlap.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{grid_x,  grid_y,       grid_z, block_x,  block_y,
                              block_z, shared_bytes, stream, &overlap, overlaps ? 1u : 0u};
  return driver().cuLaunchKernelEx(&config, kernel, arguments, extra);
}

}  // namespace

void* find_cuda_function(const std::string& name) {
  if (name == "cuLaunchKernel") return reinterpret_cast<void*>(launch_kernel);
  if (name == "cuModuleLoadData") return reinterpret_cast<void*>(load_module);
  if (name == "cuModuleUnload") return reinterpret_cast<void*>(unload_module);
  if (name.rfind("cuda", 0) != 0) return nullptr;
  // A model calls the runtime without linking it.
  static const SharedLibrary runtime =
      open_vendor_library("cudart", CUDART_VERSION / 1000, "nvidia-cuda-runtime");
  return runtime.find(name.c_str());
}

}  // namespace executorch_aoti::cuda
