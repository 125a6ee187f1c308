# Included after project(). nvcc needs MSVC, but two of the CUDA libraries need no nvcc.
include("${PROJECT_SOURCE_DIR}/cmake/Buildkit.cmake")
buildkit_find_python_package(toolkit nvidia.cu13 REQUIRED)
add_library(CUDA::cudart UNKNOWN IMPORTED GLOBAL)
set_target_properties(
  CUDA::cudart
  PROPERTIES
    IMPORTED_LOCATION "${toolkit}/bin/x86_64/cudart64_13.dll"
    INTERFACE_INCLUDE_DIRECTORIES "${toolkit}/include"
)

function(aoti_install_public target)
  install(TARGETS ${target} RUNTIME DESTINATION lib)
endfunction()
add_subdirectory(backends/cuda/platform)
add_subdirectory(backends/cuda/allocator)
