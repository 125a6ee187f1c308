# What kernels are written with: launching, overlapping, and the tensor cores.
buildkit_library(
  aoti_cuda_kernels
  INTERFACE
  DEPS
  cuda_platform
  VISIBILITY
  //backends/cuda/...
  WITHIN_VIEW
  //backends/cuda/platform:
)
target_include_directories(aoti_cuda_kernels INTERFACE "${PROJECT_SOURCE_DIR}/backends")
