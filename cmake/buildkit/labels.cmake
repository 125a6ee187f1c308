# Labels (//package:name) and the Buck2 patterns that match them.

# A target's package is its source directory, relative to the top one.
function(_buildkit_declared_label out target)
  get_target_property(package ${target} SOURCE_DIR)
  cmake_path(RELATIVE_PATH package BASE_DIRECTORY "${CMAKE_SOURCE_DIR}")
  if(package STREQUAL ".")
    set(package "")
  endif()
  string(REGEX REPLACE "\\.stand-in-.*" "" name "${target}")
  string(REPLACE "::" "_" name "${name}")
  set(${out} "//${package}:${name}" PARENT_SCOPE)
endfunction()

# As a dependency, an imported target is third-party: CUDA::cudart is //third_party/cuda:cudart.
function(_buildkit_label out target)
  set(imported TRUE)
  if(TARGET ${target})
    get_target_property(imported ${target} IMPORTED)
  endif()
  if(NOT imported)
    _buildkit_declared_label(label ${target})
  elseif(target MATCHES "^([^:]+)::(.+)$")
    string(TOLOWER "${CMAKE_MATCH_1}" namespace)
    string(REPLACE "::" "_" name "${CMAKE_MATCH_2}")
    set(label "//third_party/${namespace}:${name}")
  else()
    set(label "//third_party:${target}")
  endif()
  set(${out} "${label}" PARENT_SCOPE)
endfunction()

function(_buildkit_package_of out label)
  string(REGEX REPLACE ":[^:]*$" "" package "${label}")
  set(${out} "${package}" PARENT_SCOPE)
endfunction()

function(_buildkit_validate_patterns target keyword)
  # A folder's name is not all dots, and holds no separator, wildcard or quote.
  set(folder "\\.*[^./:*?\"\\\\][^/:*?\"\\\\]*")
  set(package "${folder}(/${folder})*")
  foreach(pattern IN LISTS ARGN)
    if(NOT pattern MATCHES "^(PUBLIC|//(${package}/)?\\.\\.\\.|//(${package})?:[A-Za-z0-9_.+-]*)$")
      message(
        FATAL_ERROR
        "Malformed pattern in the ${keyword} of ${target}:\n  ${pattern}\n"
        "Write PUBLIC, //a/... (a and all below it), //a: (all of a) or //a:b (one target)."
      )
    endif()
  endforeach()
endfunction()

# Sets <out> to whether any of the patterns that follow matches the label.
function(_buildkit_matches out label)
  _buildkit_package_of(package "${label}")
  set(matches "PUBLIC" "//..." "${package}:" "${label}")
  while(package MATCHES "^(/.*)/[^/]+$")
    list(APPEND matches "${package}/...")
    set(package "${CMAKE_MATCH_1}")
  endwhile()

  set(${out} FALSE PARENT_SCOPE)
  foreach(pattern IN LISTS ARGN)
    if(pattern IN_LIST matches)
      set(${out} TRUE PARENT_SCOPE)
    endif()
  endforeach()
endfunction()
