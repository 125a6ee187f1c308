find_package(Threads REQUIRED)

buildkit_library(
  aoti_cuda_backend
  SHARED
  SOURCES
  backend.cpp
  copies.cu
  cuda_device.cpp
  cuda_queue.cpp
  device_allocator.cpp
  graph_cache.cpp
  weight_upload.cpp
  DEPS
  aoti_common
  aoti_cuda_kernels
  aoti_cuda_shims
  cuda_allocator
  Threads::Threads
  EXPORTED_DEPS
  executorch::runtime
  CUDA_OPTIONS
  ${kernel_options}
  VISIBILITY
  PUBLIC
  WITHIN_VIEW
  //backends/common:
  //backends/cuda/...
  //third_party/...
)
target_compile_definitions(
  aoti_cuda_backend
  PRIVATE AOTI_EXECUTORCH_HAS_CUDA_BACKEND=$<TARGET_EXISTS:executorch::backend_cuda>
)
aoti_install_public(aoti_cuda_backend)
