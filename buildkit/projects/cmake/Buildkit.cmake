# What include(Buildkit) finds where buildkit is a Python package, which can then be asked to choose.
include_guard(GLOBAL)

cmake_path(SET _buildkit_site NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../../..")
set_property(GLOBAL PROPERTY BUILDKIT_SITE "${_buildkit_site}")
if(IS_DIRECTORY "${_buildkit_site}/buildkit/sources")
  include("${_buildkit_site}/buildkit/sources/cmake/Buildkit.cmake")
else() # a checkout, installed as editable
  include("${_buildkit_site}/cmake/Buildkit.cmake")
endif()

if(NOT CMAKE_CXX_COMPILER_LOADED)
  _buildkit_choose_toolchain(ANY)
endif()
buildkit_find_python_package(_buildkit_delegate executorch_aoti)
if(_buildkit_delegate)
  list(APPEND CMAKE_PREFIX_PATH "${_buildkit_delegate}")
endif()
