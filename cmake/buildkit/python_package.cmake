# buildkit_find_python_package(<var> <import name> [REQUIRED])
#
# Sets <var> to the package's folder, or to <var>-NOTFOUND. Looks in BUILDKIT_PACKAGE_PATH, then on
# the sys.path of Python_EXECUTABLE. Nothing is imported, so an unpacked wheel will do.
function(buildkit_find_python_package var name)
  cmake_parse_arguments(PARSE_ARGV 2 arg "REQUIRED" "" "")
  _buildkit_package_folders(folders)
  string(REPLACE "." "/" relative "${name}")
  foreach(folder IN LISTS folders)
    cmake_path(APPEND folder "${relative}")
    if(IS_DIRECTORY "${folder}")
      set(${var} "${folder}" PARENT_SCOPE)
      return()
    endif()
  endforeach()

  if(arg_REQUIRED)
    list(JOIN folders "\n  " searched)
    message(
      FATAL_ERROR
      "The Python package '${name}' is in none of these folders:\n  ${searched}\n"
      "Fix: install it, or pass -DPython_EXECUTABLE=<a python that has it>."
    )
  endif()
  set(${var} "${var}-NOTFOUND" PARENT_SCOPE)
endfunction()

function(_buildkit_package_folders out)
  _buildkit_python_path(python_path)
  set(${out} "")
  foreach(folder IN LISTS BUILDKIT_PACKAGE_PATH python_path)
    file(TO_CMAKE_PATH "${folder}" folder)
    cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY "${CMAKE_SOURCE_DIR}" NORMALIZE)
    list(APPEND ${out} "${folder}")
  endforeach()
  return(PROPAGATE ${out})
endfunction()

function(_buildkit_python_path out)
  if(NOT Python_EXECUTABLE)
    find_package(Python QUIET COMPONENTS Interpreter)
  endif()
  set(path "")
  if(Python_EXECUTABLE)
    # The empty entry is the working directory, where a folder named executorch would shadow it.
    execute_process(
      COMMAND
        "${Python_EXECUTABLE}" -X utf8 -c "import sys; print(*filter(None, sys.path), sep=';')"
      OUTPUT_VARIABLE path
      OUTPUT_STRIP_TRAILING_WHITESPACE
      ENCODING UTF-8
      TIMEOUT 60
      RESULT_VARIABLE status
    )
    if(NOT status EQUAL 0)
      message(
        FATAL_ERROR
        "Python_EXECUTABLE (${Python_EXECUTABLE}) does not run: ${status}\n"
        "Fix: pass -DPython_EXECUTABLE=<the environment's python>."
      )
    endif()
  endif()
  set(${out} "${path}" PARENT_SCOPE)
endfunction()
