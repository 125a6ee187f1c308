buildkit_library(
  cuda_platform
  SHARED
  SOURCES
  cuda_platform.cpp
  EXPORTED_DEPS
  CUDA::cudart
  VISIBILITY
  PUBLIC
  WITHIN_VIEW
  //third_party/...
)
target_sources(cuda_platform PUBLIC FILE_SET HEADERS FILES executorch_aoti/cuda_platform.h)
aoti_install_public(cuda_platform)
