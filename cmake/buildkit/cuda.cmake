# buildkit_enable_cuda()
#
# Enables the CUDA language and gives CUDA::cudart, from a system toolkit, a conda one or NVIDIA's
# wheels. Targets link CUDA::cudart themselves: no runtime is added behind their back.
#
# Call it at root scope, and before find_package_executorch(), which looks for a toolkit too.
# It is a macro because enable_language() must run at file scope.
macro(buildkit_enable_cuda)
  _buildkit_find_nvcc()
  _buildkit_adapt_to_wheel_layout()
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND "$ENV{CUDAARCHS}" STREQUAL "")
    set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "CUDA architectures")
  endif()
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED GLOBAL)
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)
endmacro()

function(_buildkit_find_nvcc)
  if(CMAKE_CUDA_COMPILER OR NOT "$ENV{CUDACXX}" STREQUAL "")
    return()
  endif()
  buildkit_find_python_package(wheels nvidia.cu13)
  find_program(
    _buildkit_nvcc
    nvcc
    HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
    PATHS /usr/local/cuda "${wheels}"
    PATH_SUFFIXES bin
    NO_CACHE
  )
  if(NOT _buildkit_nvcc)
    message(
      FATAL_ERROR
      "CUDA was asked for, but there is no nvcc.\n"
      "Fix: set CUDACXX to its path, or pass -DEXECUTORCH_BUILD_CUDA=OFF."
    )
  endif()
  set(CMAKE_CUDA_COMPILER "${_buildkit_nvcc}" CACHE FILEPATH "CUDA compiler")
endfunction()

# NVIDIA's wheels have only libcudart.so.13, which FindCUDAToolkit misses, and keep it in lib/, while
# nvcc before 13.2 looks in lib64/.
function(_buildkit_adapt_to_wheel_layout)
  set(nvcc "${CMAKE_CUDA_COMPILER}")
  if(NOT nvcc)
    set(nvcc "$ENV{CUDACXX}")
  endif()
  find_program(_buildkit_nvcc NAMES "${nvcc}" NO_CACHE)
  file(REAL_PATH "${_buildkit_nvcc}" nvcc)
  cmake_path(SET lib NORMALIZE "${nvcc}/../../lib")
  set(cudart "${lib}/libcudart.so.13")
  if(EXISTS "${lib}/libcudart.so" OR NOT EXISTS "${cudart}")
    return()
  endif()
  set(CUDA_CUDART "${cudart}" CACHE FILEPATH "The CUDA runtime")
  set(CUDA_cudart_LIBRARY "${cudart}" CACHE FILEPATH "The CUDA runtime")
  # Only CMake's compiler detection links through nvcc, so this need not outlive the configure step.
  set(ENV{LIBRARY_PATH} "${lib}:$ENV{LIBRARY_PATH}")
endfunction()
