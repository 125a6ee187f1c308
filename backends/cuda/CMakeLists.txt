# Shared operators call constexpr helpers, such as size_of(), from kernels.
set(kernel_options --expt-relaxed-constexpr)

add_subdirectory(platform)
add_subdirectory(allocator)
add_subdirectory(kernels)
add_subdirectory(shims)
add_subdirectory(backend)

# The runtime that we linked, for environments where no wheel brings one.
if(NOT WIN32)
  file(REAL_PATH "${CUDA_cudart_LIBRARY}" cudart)
  install(PROGRAMS "${cudart}" DESTINATION lib RENAME libcudart.so.${CUDAToolkit_VERSION_MAJOR})
endif()
