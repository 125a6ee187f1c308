# buildkit_enable_cuda()
#
# Enables the CUDA language and gives CUDA::cudart, from a system toolkit, a conda one or NVIDIA's
# wheels. Targets link CUDA::cudart themselves: no runtime is added behind their back. Libraries that
# the toolkit lacks, such as CUDA::nvrtc, come from the environment's wheels.
#
# Call it at root scope, and before find_package_executorch(), which looks for a toolkit too.
# It is a macro because enable_language() must run at file scope.
macro(buildkit_enable_cuda)
  _buildkit_prepare_cuda()
  enable_language(CUDA)
  # conda names itself in this variable, and its libraries would come before those beside nvcc.
  set(_buildkit_prefixes "$ENV{CMAKE_PREFIX_PATH}")
  unset(ENV{CMAKE_PREFIX_PATH})
  find_package(CUDAToolkit REQUIRED GLOBAL)
  set(ENV{CMAKE_PREFIX_PATH} "${_buildkit_prefixes}")
  _buildkit_drop_other_toolkits_headers()
  _buildkit_import_nvidia_wheels(${CUDAToolkit_VERSION_MAJOR})
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)
endmacro()

function(_buildkit_prepare_cuda)
  _buildkit_choose_toolchain(CUDA)
  _buildkit_find_nvcc(nvcc)
  _buildkit_adapt_to_wheel_layout("${nvcc}")
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND "$ENV{CUDAARCHS}" STREQUAL "")
    _buildkit_default_architectures(architectures "${nvcc}")
    set(CMAKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "CUDA architectures")
  endif()
endfunction()

function(_buildkit_find_nvcc out)
  # Either setting may have options after the program.
  if(CMAKE_CUDA_COMPILER)
    list(GET CMAKE_CUDA_COMPILER 0 name)
    find_program(_buildkit_nvcc NAMES "${name}" NO_CACHE)
  elseif(NOT "$ENV{CUDACXX}" STREQUAL "")
    get_filename_component(name "$ENV{CUDACXX}" PROGRAM PROGRAM_ARGS _)
    find_program(_buildkit_nvcc NAMES "${name}" NO_CACHE)
  else()
    buildkit_find_python_package(wheels nvidia.cu13)
    find_program(
      _buildkit_nvcc
      NAMES nvcc
      HINTS ${CUDAToolkit_ROOT}
      ENV CUDAToolkit_ROOT
      ENV CUDA_HOME
      ENV CUDA_PATH
      PATHS /usr/local/cuda "${wheels}"
      PATH_SUFFIXES bin NO_CACHE
    )
    if(_buildkit_nvcc)
      set(CMAKE_CUDA_COMPILER "${_buildkit_nvcc}" CACHE FILEPATH "CUDA compiler")
    endif()
  endif()
  if(NOT _buildkit_nvcc)
    message(
      FATAL_ERROR
      "CUDA was asked for, but nvcc was not found.\n"
      "Fix: set CUDACXX to its path, or pass -DEXECUTORCH_BUILD_CUDA=OFF."
    )
  endif()
  file(REAL_PATH "${_buildkit_nvcc}" ${out})
  return(PROPAGATE ${out})
endfunction()

# An -I in CXXFLAGS, as conda writes one, comes before the -isystem of this toolkit's headers.
function(_buildkit_drop_other_toolkits_headers)
  list(GET CUDAToolkit_INCLUDE_DIRS 0 own)
  file(REAL_PATH "${own}/cuda_runtime_api.h" own)
  string(REGEX MATCHALL " -I *(\"[^\"]*\"|'[^']*'|[^ ]+)" flags " ${CMAKE_CXX_FLAGS}")
  foreach(flag IN LISTS flags)
    string(REGEX REPLACE "^ -I *[\"']?|[\"']$" "" folder "${flag}")
    if(EXISTS "${folder}/cuda_runtime_api.h")
      file(REAL_PATH "${folder}/cuda_runtime_api.h" header)
      if(NOT header STREQUAL own)
        message(STATUS "Leaving out${flag}, which is another CUDA toolkit's")
        string(REPLACE "${flag} " " " CMAKE_CXX_FLAGS " ${CMAKE_CXX_FLAGS} ")
      endif()
    endif()
  endforeach()
  return(PROPAGATE CMAKE_CXX_FLAGS)
endfunction()

# The installer's defaults, as far as the toolkit has them: machine code each, and PTX for the last.
function(_buildkit_default_architectures out nvcc)
  execute_process(
    COMMAND "${nvcc}" --list-gpu-code
    OUTPUT_VARIABLE known
    COMMAND_ERROR_IS_FATAL ANY
  )
  string(REGEX MATCHALL "[0-9]+" architectures "${known}")
  list(FILTER architectures INCLUDE REGEX "^(80|90|100|120)$")
  list(SORT architectures COMPARE NATURAL)
  list(JOIN architectures "-real;" architectures)
  set(${out} "${architectures}" PARENT_SCOPE)
endfunction()

# NVIDIA's wheels have only libcudart.so.13, which FindCUDAToolkit misses, and keep it in lib/,
# while nvcc before 13.2 looks in lib64/.
function(_buildkit_adapt_to_wheel_layout nvcc)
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
