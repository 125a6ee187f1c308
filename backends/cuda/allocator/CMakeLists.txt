buildkit_library(
  cuda_allocator
  SHARED
  SOURCES
  cuda_allocator.cpp
  EXPORTED_DEPS
  cuda_platform
  VISIBILITY
  PUBLIC
  WITHIN_VIEW
  //backends/cuda/platform:
)
target_sources(cuda_allocator PUBLIC FILE_SET HEADERS FILES executorch_aoti/cuda_allocator.h)
aoti_install_public(cuda_allocator)
