# find_package_torch([LIBRARIES])
#
# Finds the torch of the target Python, and sets TORCH_VERSION (without a local part such as +cu130)
# and TORCH_ROOT. Gives two header-only targets: torch::headers, which asks for the C++ standard that
# they need, and torch::shim_headers, for code that includes only the C interface.
#
# Torch's own CMake package leaks MKL, NVTX and architecture flags, so it runs only for LIBRARIES,
# which adds torch::libraries and torch::python. It then looks for MKL only if USE_MKL is on.
function(find_package_torch)
  cmake_parse_arguments(PARSE_ARGV 0 arg "LIBRARIES" "" "")
  _buildkit_refuse_unparsed(find_package_torch)
  buildkit_find_python_package(root torch REQUIRED)

  set(version_line "")
  if(EXISTS "${root}/version.py" AND IS_DIRECTORY "${root}/include")
    file(STRINGS "${root}/version.py" version_line REGEX "^__version__")
  endif()
  if(NOT version_line MATCHES "['\"]([^'\"+]+)")
    message(
      FATAL_ERROR
      "${root} is not a whole torch: it needs version.py and include/.\n"
      "Fix: python install_executorch.py"
    )
  endif()
  set(TORCH_VERSION "${CMAKE_MATCH_1}")
  set(TORCH_ROOT "${root}")

  if(NOT TARGET torch::headers)
    message(STATUS "Found torch ${TORCH_VERSION}: ${root}")
    _buildkit_import_torch_headers("${root}/include")
  endif()
  if(arg_LIBRARIES AND NOT TARGET torch::libraries)
    _buildkit_find_libtorch("${root}")
  endif()
  return(PROPAGATE TORCH_VERSION TORCH_ROOT)
endfunction()

function(_buildkit_import_torch_headers folder)
  add_library(torch::shim_headers INTERFACE IMPORTED GLOBAL)
  target_include_directories(torch::shim_headers INTERFACE "${folder}")
  add_library(torch::headers INTERFACE IMPORTED GLOBAL)
  target_include_directories(torch::headers INTERFACE "${folder}")
  if(EXISTS "${folder}/ATen/ATen.h")
    file(STRINGS "${folder}/ATen/ATen.h" demand REGEX "^#error C\\+\\+[0-9]+ ")
    if(demand MATCHES "[0-9]+")
      set(standard ${CMAKE_MATCH_0})
      target_compile_features(torch::headers INTERFACE cxx_std_${standard} cuda_std_${standard})
    endif()
  endif()
endfunction()

function(_buildkit_find_libtorch root)
  if(NOT USE_MKL)
    set(CMAKE_DISABLE_FIND_PACKAGE_MKL ON)
  endif()
  add_library(torch::libraries INTERFACE IMPORTED GLOBAL)
  file(STRINGS "${root}/version.py" cuda_line REGEX "^cuda[ :]")
  if(cuda_line MATCHES "['\"]([0-9]+)\\.")
    _buildkit_give_torch_its_cuda(${CMAKE_MATCH_1})
    if(TARGET CUDA::nvrtc)
      set(CUDA_NVRTC_LIB CUDA::nvrtc)
    endif()
  endif()
  set(Torch_DIR "${root}/share/cmake/Torch")
  find_package(Torch REQUIRED CONFIG NO_DEFAULT_PATH GLOBAL)
  target_link_libraries(torch::libraries INTERFACE torch::headers ${TORCH_LIBRARIES})

  find_library(bindings torch_python PATHS "${root}/lib" NO_DEFAULT_PATH NO_CACHE)
  if(bindings)
    add_library(torch::python INTERFACE IMPORTED GLOBAL)
    target_link_libraries(torch::python INTERFACE "${bindings}" torch::libraries)
  endif()
endfunction()

# Once torch::cudart exists, torch's package leaves CUDA alone. Its own search would want a whole
# toolkit on PATH, and replace the project's architectures.
function(_buildkit_give_torch_its_cuda major)
  if(NOT TARGET CUDA::cudart)
    find_package(CUDAToolkit ${major}...<${major}.99 QUIET GLOBAL)
  endif()
  if(CMAKE_CUDA_COMPILER_LOADED AND NOT CMAKE_CUDA_COMPILER_VERSION MATCHES "^${major}\\.")
    message(
      FATAL_ERROR
      "This torch is for CUDA ${major}, and ${CMAKE_CUDA_COMPILER} is ${CMAKE_CUDA_COMPILER_VERSION}.\n"
      "Fix: set CUDACXX to the nvcc of CUDA ${major}, or install a torch for this toolkit."
    )
  endif()
  _buildkit_import_nvidia_wheels(${major})
  if(NOT TARGET torch::cudart)
    add_library(torch::cudart INTERFACE IMPORTED GLOBAL)
    target_link_libraries(torch::cudart INTERFACE $<TARGET_NAME_IF_EXISTS:CUDA::cudart>)
  endif()
  target_link_libraries(torch::libraries INTERFACE torch::cudart)
  # ATen's CUDA headers include theirs.
  foreach(name cublas cusparse cusolver)
    if(TARGET CUDA::${name})
      target_link_libraries(torch::libraries INTERFACE $<COMPILE_ONLY:CUDA::${name}>)
    endif()
  endforeach()
  target_compile_options(
    torch::libraries
    INTERFACE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--expt-extended-lambda>"
  )
endfunction()
