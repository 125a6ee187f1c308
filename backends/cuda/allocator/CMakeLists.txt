buildkit_library(
  cuda_allocator
  SHARED
  SOURCES
  cuda_allocator.cpp
  EXPORTED_DEPS
  cuda_platform
  VISIBILITY
  PUBLIC
)
target_sources(cuda_allocator PUBLIC FILE_SET HEADERS FILES executorch_aoti/cuda_allocator.h)
set_target_properties(cuda_allocator PROPERTIES WINDOWS_EXPORT_ALL_SYMBOLS ON)
aoti_install_public(cuda_allocator)
