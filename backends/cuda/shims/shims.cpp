#include "cuda/shims/shims.h"

#include "cuda/shims/declarations.h"
#include "cuda/shims/driver.h"
#include "cuda/shims/vendor.h"

namespace executorch_aoti::cuda {
namespace {

// Binding a shim loads its vendor library, so that a missing one is an error at load.
void* find(const std::string& name) {
  static const ShimTable own = with_tensor_shims({
#include "cuda/shims/shims.inc"
  });
#ifdef AOTI_WITH_CUBLAS
  static const ShimTable on_cublas{
#include "cuda/shims/cublas_shims.inc"
  };
  if (on_cublas.count(name)) return require_cublas(), on_cublas.at(name);
#endif
#ifdef AOTI_WITH_CUDNN
  static const ShimTable on_cudnn{
#include "cuda/shims/cudnn_shims.inc"
  };
  if (on_cudnn.count(name)) return require_cudnn(), on_cudnn.at(name);
#endif
  void* found = find_in(own, name);
  return found ? found : find_cuda_function(name);
}

}  // namespace

const Abi& cuda_abi() {
  static const Abi abi{find, current_context};
  return abi;
}

}  // namespace executorch_aoti::cuda
