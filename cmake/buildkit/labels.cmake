# Labels (//package:name) and the Buck2 patterns that match them.

# Sets _buildkit_<fact>_<key> for these facts, so that CMake is asked about a target only once:
#   label, package   its package is its source directory, relative to the top one
#   matched_by       every pattern that matches the label
#   visibility, within_view   a target that never opted in (another project's) is visible to all
function(_buildkit_describe key target label)
  set(visibility PUBLIC)
  set(within_view "")
  if(TARGET ${target})
    get_property(declared TARGET ${target} PROPERTY BUILDKIT_VISIBILITY SET)
    if(declared)
      get_property(visibility TARGET ${target} PROPERTY BUILDKIT_VISIBILITY)
      get_property(within_view TARGET ${target} PROPERTY BUILDKIT_WITHIN_VIEW)
    endif()
  endif()
  string(REGEX REPLACE ":[^:]*$" "" package "${label}")
  set("_buildkit_package_${key}" "${package}" PARENT_SCOPE)
  set(patterns "PUBLIC" "//..." "${package}:" "${label}")
  while(package MATCHES "^(/.*)/[^/]+$")
    list(APPEND patterns "${package}/...")
    set(package "${CMAKE_MATCH_1}")
  endwhile()
  set("_buildkit_label_${key}" "${label}" PARENT_SCOPE)
  set("_buildkit_matched_by_${key}" "${patterns}" PARENT_SCOPE)
  set("_buildkit_visibility_${key}" "${visibility}" PARENT_SCOPE)
  set("_buildkit_within_view_${key}" "${within_view}" PARENT_SCOPE)
endfunction()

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
function(_buildkit_third_party_label out target)
  if(target MATCHES "^([^:]+)::(.+)$")
    string(TOLOWER "${CMAKE_MATCH_1}" namespace)
    string(REPLACE "::" "_" name "${CMAKE_MATCH_2}")
    set(${out} "//third_party/${namespace}:${name}" PARENT_SCOPE)
  else()
    set(${out} "//third_party:${target}" PARENT_SCOPE)
  endif()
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
