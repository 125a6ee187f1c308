# find_package_torch([LIBRARIES])
#
# Finds the torch of the target Python. Gives the header-only target torch::headers, and sets
# TORCH_VERSION (without a local part such as +cu130) and TORCH_ROOT.
#
# Torch's own CMake package leaks MKL, NVTX and architecture flags, so it runs only for LIBRARIES,
# which adds the target torch::libraries. It then looks for MKL only if USE_MKL is on.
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
    add_library(torch::headers INTERFACE IMPORTED GLOBAL)
    target_include_directories(torch::headers INTERFACE "${root}/include")
  endif()
  if(arg_LIBRARIES AND NOT TARGET torch::libraries)
    _buildkit_find_libtorch("${root}")
  endif()
  return(PROPAGATE TORCH_VERSION TORCH_ROOT)
endfunction()

function(_buildkit_find_libtorch root)
  if(NOT USE_MKL)
    set(CMAKE_DISABLE_FIND_PACKAGE_MKL ON)
  endif()
  set(Torch_DIR "${root}/share/cmake/Torch")
  find_package(Torch REQUIRED CONFIG NO_DEFAULT_PATH GLOBAL)
  add_library(torch::libraries INTERFACE IMPORTED GLOBAL)
  target_link_libraries(torch::libraries INTERFACE ${TORCH_LIBRARIES})
endfunction()
