# buildkit_library(<name> STATIC|SHARED|MODULE|OBJECT|INTERFACE
#                  [SOURCES <file>...] [DEPS <target>...] [EXPORTED_DEPS <target>...]
#                  [CXX_OPTIONS <flag>...] [CUDA_OPTIONS <flag>...]
#                  [VISIBILITY <pattern>...] [WITHIN_VIEW <pattern>...])
#
# Declares a library: position-independent, with hidden symbols and warnings on. DEPS are linked
# privately; EXPORTED_DEPS reach its users too. Options never do, and apply to their language alone.
function(buildkit_library name type)
  if(NOT type MATCHES "^(STATIC|SHARED|MODULE|OBJECT|INTERFACE)$")
    message(
      FATAL_ERROR
      "buildkit_library(${name}): '${type}' is not STATIC, SHARED, MODULE, OBJECT or INTERFACE."
    )
  endif()
  add_library(${name} ${type})
  _buildkit_set_up_target(${name} ${ARGN})
endfunction()

# buildkit_executable(<name> ...)
#
# Declares a program. It takes the keywords of buildkit_library().
function(buildkit_executable name)
  add_executable(${name})
  _buildkit_set_up_target(${name} ${ARGN})
endfunction()

# buildkit_operator_library(<name> ...)
#
# Declares a shared library of kernels for custom operators. It takes the keywords of
# buildkit_library(), and needs neither torch nor the delegate, to build or to load.
function(buildkit_operator_library name)
  buildkit_library(${name} SHARED ${ARGN})
  cmake_path(SET sdk NORMALIZE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../backends/sdk")
  target_include_directories(${name} SYSTEM PRIVATE "${sdk}")
  # With a CUDA runtime of its own, it also loads beside a delegate for the host or another CUDA.
  if(CMAKE_CUDA_COMPILER_LOADED AND NOT "CUDA::cudart" IN_LIST ARGN)
    target_link_libraries(${name} PRIVATE CUDA::cudart_static)
  endif()
  if(NOT WIN32)
    # No program calls into it, so a linker would drop it as unused.
    target_link_options(
      ${name}
      PRIVATE "LINKER:--no-undefined"
      INTERFACE "LINKER:--push-state,--no-as-needed,$<TARGET_FILE:${name}>,--pop-state"
    )
  endif()
endfunction()

function(_buildkit_set_up_target name)
  set(
    keywords
    SOURCES
    DEPS
    EXPORTED_DEPS
    CXX_OPTIONS
    CUDA_OPTIONS
    VISIBILITY
    WITHIN_VIEW
  )
  cmake_parse_arguments(arg "" "" "${keywords}" ${ARGN})
  _buildkit_refuse_unparsed(${name})
  buildkit_visibility(${name} VISIBILITY ${arg_VISIBILITY} WITHIN_VIEW ${arg_WITHIN_VIEW})
  target_sources(${name} PRIVATE ${arg_SOURCES})

  get_target_property(type ${name} TYPE)
  if(type STREQUAL "INTERFACE_LIBRARY")
    target_link_libraries(${name} INTERFACE ${arg_DEPS} ${arg_EXPORTED_DEPS})
    return()
  endif()
  target_link_libraries(${name} PRIVATE ${arg_DEPS} PUBLIC ${arg_EXPORTED_DEPS})

  # ExecuTorch's headers need C++20 on Windows, and C++17 elsewhere.
  set(standard 17)
  if(WIN32)
    set(standard 20)
    target_compile_definitions(${name} PRIVATE NOMINMAX WIN32_LEAN_AND_MEAN)
  endif()
  # These are minimums, which a dependency or the project's own setting may raise.
  target_compile_features(${name} PRIVATE cxx_std_${standard} cuda_std_${standard})
  if(CMAKE_CXX_STANDARD AND NOT CMAKE_CUDA_STANDARD)
    set_target_properties(${name} PROPERTIES CUDA_STANDARD ${CMAKE_CXX_STANDARD})
  endif()
  set_target_properties(
    ${name}
    PROPERTIES
      CXX_SCAN_FOR_MODULES OFF
      POSITION_INDEPENDENT_CODE ON
      C_VISIBILITY_PRESET hidden
      CXX_VISIBILITY_PRESET hidden
      CUDA_VISIBILITY_PRESET hidden
      VISIBILITY_INLINES_HIDDEN ON
  )

  set(warnings -Wall -Wextra)
  if(MSVC)
    # Those two are about standard types in an exported class, which one shared runtime makes safe.
    set(warnings /W3 /wd4251 /wd4275)
  endif()
  list(TRANSFORM warnings PREPEND "-Xcompiler=" OUTPUT_VARIABLE cuda_options)
  if(MSVC)
    # From CUDA 13.2 on, its C++ library refuses MSVC's traditional preprocessor.
    list(APPEND cuda_options -Xcompiler=/Zc:preprocessor)
  endif()
  target_compile_options(
    ${name}
    PRIVATE
      "$<$<COMPILE_LANGUAGE:CXX>:${warnings};${arg_CXX_OPTIONS}>"
      "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_options};${arg_CUDA_OPTIONS}>"
  )
endfunction()

# For use after cmake_parse_arguments(arg ...).
function(_buildkit_refuse_unparsed context)
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    list(JOIN arg_UNPARSED_ARGUMENTS " " unknown)
    message(FATAL_ERROR "${context}: unknown arguments: ${unknown}")
  endif()
endfunction()
