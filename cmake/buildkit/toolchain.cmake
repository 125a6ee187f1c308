# The installer's choice of compiler, toolkit and architectures, for a project that has buildkit
# among its Python packages. What the project or its user has set wins, or is refused.

# <need> is CUDA for a project that cannot do without it, and ANY where the machine decides.
function(_buildkit_choose_toolchain need)
  get_property(site GLOBAL PROPERTY BUILDKIT_SITE)
  if(NOT site OR BUILDKIT_CHOSE MATCHES "CUDA|${need}")
    return()
  endif()

  set(
    names
    CMAKE_CUDA_ARCHITECTURES
    CMAKE_CUDA_COMPILER
    CMAKE_CUDA_COMPILER_LAUNCHER
    CMAKE_CUDA_HOST_COMPILER
    CUDAToolkit_ROOT
    EXECUTORCH_BUILD_CUDA
  )
  if(NOT CMAKE_CXX_COMPILER_LOADED) # After project(), it is too late to choose that one.
    list(APPEND names CMAKE_CXX_COMPILER CMAKE_CXX_COMPILER_LAUNCHER)
  endif()
  if(need STREQUAL "CUDA")
    set(EXECUTORCH_BUILD_CUDA ON)
  endif()
  _buildkit_ask_for_preset(preset "${site}" ${names} CMAKE_CUDA_FLAGS)

  string(JSON summary GET "${preset}" description)
  message(STATUS "buildkit chose ${summary}")
  foreach(name IN LISTS names)
    string(JSON value ERROR_VARIABLE is_absent GET "${preset}" cacheVariables ${name})
    if(NOT is_absent AND NOT DEFINED ${name})
      string(REPLACE "\${dollar}" "$" value "${value}")
      set(${name} "${value}" CACHE STRING "Chosen by buildkit")
    endif()
  endforeach()
  if(EXECUTORCH_BUILD_CUDA)
    set(need CUDA)
  endif()
  set(BUILDKIT_CHOSE ${need} CACHE INTERNAL "")
endfunction()

# Runs `buildkit env --preset` from <site>. The names that follow are passed on, if they are set.
function(_buildkit_ask_for_preset out site)
  set(settings "")
  foreach(name IN LISTS ARGN)
    if(DEFINED ${name})
      string(REPLACE "\"" "\"'\"'\"" value "${${name}}")
      string(APPEND settings " \"-D${name}=${value}\"")
    endif()
  endforeach()
  if(NOT Python_EXECUTABLE)
    find_package(Python REQUIRED COMPONENTS Interpreter)
  endif()
  # It runs in the project, for [tool.buildkit], and must import nothing from there.
  set(script "import sys\nsys.path[0] = sys.argv.pop(1)\nimport runpy")
  string(APPEND script "\nrunpy.run_module('buildkit', run_name='__main__')")
  execute_process(
    COMMAND
      "${CMAKE_COMMAND}" -E env "CMAKE_ARGS=${settings}" "SKBUILD=${SKBUILD}" "${Python_EXECUTABLE}"
      -c "${script}" "${site}" env --preset
    WORKING_DIRECTORY "${CMAKE_SOURCE_DIR}"
    OUTPUT_VARIABLE presets
    ERROR_VARIABLE complaint
    RESULT_VARIABLE status
    ERROR_STRIP_TRAILING_WHITESPACE
    ENCODING UTF-8
  )
  if(NOT status EQUAL 0)
    string(REPLACE "\n" "\n  " complaint "  ${complaint}")
    message(
      FATAL_ERROR
      "buildkit could not choose a toolchain:\n${complaint}\n"
      "In a CMake project, --cpu is -DEXECUTORCH_BUILD_CUDA=OFF."
    )
  elseif(complaint)
    message(NOTICE "${complaint}")
  endif()
  string(JSON ${out} GET "${presets}" configurePresets 0)
  return(PROPAGATE ${out})
endfunction()
