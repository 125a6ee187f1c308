# How all of the delegate is compiled on Linux: quickly, and to the same bytes in any folder.

# There, <windows.h> would redefine the names of the next file in a unit.
if(WIN32)
  return()
endif()

# Much of a compile goes into headers, so a target's files are compiled together.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()

if(SKBUILD)
  # Room for the build tree's run paths would stay in the installed files.
  set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
  # nvcc names a private kernel after a hash of its file's path.
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Xcudafe=--orig_src_path_name=executorch_aoti>")
  # Not for nvcc, which would split a path at a comma. No kernel's file keeps a __FILE__.
  foreach(folder IN LISTS PROJECT_SOURCE_DIR BUILDKIT_PACKAGE_PATH)
    add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fmacro-prefix-map=${folder}=.>")
  endforeach()
endif()
