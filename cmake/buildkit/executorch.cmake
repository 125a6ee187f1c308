# find_package_executorch()
#
# Finds the C++ SDK in the executorch wheel. Gives executorch::runtime and the other targets of its
# package, and sets EXECUTORCH_VERSION (without a local part) and EXECUTORCH_ROOT.
#
# The SDK's targets add its absolute path to the run path of whatever links them, which would tie a
# wheel to the machine that built it. Those options are removed: set INSTALL_RPATH yourself.
#
# Its headers refuse MSVC's debug runtime, so later targets get the release one in Debug too.
function(find_package_executorch)
  buildkit_find_python_package(root executorch REQUIRED)
  set(executorch_DIR "${root}/share/cmake")
  if(NOT EXISTS "${executorch_DIR}/executorch-config.cmake")
    message(
      FATAL_ERROR
      "${root} has no C++ SDK, which came with executorch 1.5 (1.6 on Windows).\n"
      "Fix: python install_executorch.py"
    )
  endif()
  find_package(executorch REQUIRED CONFIG NO_DEFAULT_PATH GLOBAL)

  get_directory_property(targets IMPORTED_TARGETS)
  list(FILTER targets INCLUDE REGEX "^executorch::")
  foreach(target IN LISTS targets)
    get_property(options TARGET ${target} PROPERTY INTERFACE_LINK_OPTIONS)
    list(FILTER options EXCLUDE REGEX "^LINKER:-rpath,")
    set_property(TARGET ${target} PROPERTY INTERFACE_LINK_OPTIONS ${options})
  endforeach()

  string(REGEX REPLACE "\\+.*" "" EXECUTORCH_VERSION "${EXECUTORCH_BUILD_VERSION}")
  set(EXECUTORCH_ROOT "${root}")
  if(MSVC AND NOT DEFINED CMAKE_MSVC_RUNTIME_LIBRARY)
    set(CMAKE_MSVC_RUNTIME_LIBRARY MultiThreadedDLL PARENT_SCOPE)
  endif()
  return(PROPAGATE EXECUTORCH_VERSION EXECUTORCH_ROOT)
endfunction()
