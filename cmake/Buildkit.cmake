# The entry point: with this folder on CMAKE_MODULE_PATH, include(Buildkit).
# docs/cmake.md is the reference.
include_guard(GLOBAL)

if(CMAKE_VERSION VERSION_LESS 3.28)
  message(
    FATAL_ERROR
    "Buildkit needs CMake 3.28 or newer, as ExecuTorch's package does; this is ${CMAKE_VERSION}.\n"
    "Fix: pip install --upgrade cmake"
  )
endif()
cmake_policy(VERSION 3.28)

include("${CMAKE_CURRENT_LIST_DIR}/buildkit/python_package.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/buildkit/nvidia_wheels.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/buildkit/toolchain.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/buildkit/torch.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/buildkit/executorch.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/buildkit/cuda.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/buildkit/labels.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/buildkit/edges.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/buildkit/graph.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/buildkit/visibility.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/buildkit/includes.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/buildkit/targets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/buildkit/install.cmake")

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _buildkit_finish)
