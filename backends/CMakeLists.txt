# Everything installs into one folder, the executorch_aoti package.

string(TOLOWER "${CMAKE_SYSTEM_NAME}" system)
include(compiling.cmake)

# The package's neighbours in site-packages. They are searched before our own copy of the CUDA
# runtime: a process gets only one, and torch needs the one that it came with.
include(contract.cmake)
set(neighbours ${sdk_folder})
if(EXECUTORCH_BUILD_CUDA)
  list(APPEND neighbours ${cuda_folders})
endif()

# What a conda compiler builds needs the C++ runtime in the environment's lib folder.
cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH compiler_folder)
set(needs_condas_runtime OFF)
if(NOT WIN32 AND EXISTS "${compiler_folder}/../conda-meta")
  set(needs_condas_runtime ON)
  if(SKBUILD)
    install(FILES executorch_aoti_libstdcxx.pth DESTINATION "${SKBUILD_PLATLIB_DIR}")
  endif()
endif()

# Installs a target into `folder` of the package, and lets it find its libraries from there.
function(aoti_install target folder)
  set(top "$ORIGIN/..")
  if(folder STREQUAL ".")
    set(top "$ORIGIN")
  endif()
  list(TRANSFORM neighbours PREPEND "${top}/../" OUTPUT_VARIABLE run_path)
  list(APPEND run_path "${top}/lib")
  if(needs_condas_runtime)
    list(APPEND run_path "${top}/../../..")
  endif()
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${run_path}")
  if(NOT WIN32)
    target_link_options(
      ${target}
      PRIVATE
        "LINKER:--version-script=${PROJECT_SOURCE_DIR}/backends/exports.map"
        "LINKER:--as-needed"
    )
  endif()
  install(
    TARGETS ${target} ${ARGN}
    LIBRARY DESTINATION ${folder}
    RUNTIME DESTINATION ${folder}
    ARCHIVE DESTINATION lib
    FILE_SET HEADERS DESTINATION include
  )
  _buildkit_keep_only_install_rpath(${target} ${folder})
endfunction()

function(aoti_install_public target)
  aoti_install(${target} lib EXPORT ExecuTorchAotiTargets)
endfunction()

# Appends the names in a list of shims, as JSON strings, to a global property.
function(aoti_read_shims property file)
  file(STRINGS "${file}" lines REGEX "^AOTI_SHIM\\(")
  list(TRANSFORM lines REPLACE "^AOTI_SHIM\\((.*)\\)$" "\"\\1\"")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
  set_property(GLOBAL APPEND PROPERTY ${property} ${lines})
endfunction()

add_subdirectory(sdk)
add_subdirectory(common)
add_subdirectory(ops)
add_subdirectory(host)
if(EXECUTORCH_BUILD_CUDA)
  add_subdirectory(cuda)
endif()
add_subdirectory(module)
add_subdirectory(engine)
add_subdirectory(capi)
add_subdirectory(runner)
if(EXECUTORCH_BUILD_PYBIND)
  add_subdirectory(python)
endif()
include(build_info.cmake)
add_subdirectory(package)
