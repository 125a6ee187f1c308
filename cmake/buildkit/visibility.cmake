# buildkit_visibility(<target> [VISIBILITY <pattern>...] [WITHIN_VIEW <pattern>...])
#
# Puts a target under Buck2's rule: A may depend on B when they share a package, or when A matches
# B's VISIBILITY and B matches A's WITHIN_VIEW. With no VISIBILITY a target is private to its
# package; with no WITHIN_VIEW it may depend on whatever it can see. Only direct edges count.
#
# buildkit_library() and buildkit_executable() call this. Call it for a target made another way.
function(buildkit_visibility target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "VISIBILITY;WITHIN_VIEW")
  _buildkit_refuse_unparsed("buildkit_visibility(${target})")
  _buildkit_validate_patterns(${target} VISIBILITY ${arg_VISIBILITY})
  _buildkit_validate_patterns(${target} WITHIN_VIEW ${arg_WITHIN_VIEW})
  set_target_properties(
    ${target}
    PROPERTIES BUILDKIT_VISIBILITY "${arg_VISIBILITY}" BUILDKIT_WITHIN_VIEW "${arg_WITHIN_VIEW}"
  )
  get_directory_property(is_kept BUILDKIT_KEEPS_IMPORTED_EDGES)
  if(NOT is_kept AND NOT CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
    set_directory_properties(PROPERTIES BUILDKIT_KEEPS_IMPORTED_EDGES ON)
    cmake_language(DEFER CALL _buildkit_keep_imported_edges)
  endif()
endfunction()

# Sets <out> to the report on one edge: empty if it is allowed. <key> is how <target> was described.
function(_buildkit_judge_edge out key target dependency)
  set(${out} "" PARENT_SCOPE)
  if("${_buildkit_package_${key}}" STREQUAL "${_buildkit_package_${dependency}}")
    return()
  endif()
  set(report "")
  # A list matches if it loses a pattern here.
  set(visibility "${_buildkit_visibility_${dependency}}")
  set(within_view "${_buildkit_within_view_${key}}")
  list(REMOVE_ITEM visibility ${_buildkit_matched_by_${key}})
  list(REMOVE_ITEM within_view ${_buildkit_matched_by_${dependency}})
  if(visibility STREQUAL "${_buildkit_visibility_${dependency}}")
    _buildkit_refuse(VISIBILITY ${dependency} "${visibility}" "${_buildkit_label_${key}}")
  endif()
  if(within_view AND within_view STREQUAL "${_buildkit_within_view_${key}}")
    _buildkit_refuse(WITHIN_VIEW ${target} "${within_view}" "${_buildkit_label_${dependency}}")
  endif()
  set(${out} "${report}" PARENT_SCOPE)
endfunction()

# For _buildkit_judge_edge: adds to its report that the <keyword> list of <owner> lacks <missing>.
function(_buildkit_refuse keyword owner patterns missing)
  string(REPLACE ";" " " listed "${patterns}")
  if(NOT listed)
    set(listed "empty, so only its own package may")
  endif()
  get_target_property(directory ${owner} SOURCE_DIR)
  string(
    APPEND report
    "  ${_buildkit_label_${key}} may not depend on ${_buildkit_label_${dependency}}\n"
    "    The ${keyword} of ${owner} is ${listed}.\n"
    "    Fix: drop the dependency, or add ${missing} to that list in ${directory}/CMakeLists.txt\n"
  )
  return(PROPAGATE report)
endfunction()

# Runs once, when the top directory ends, so that it sees every edge however late it was added.
function(_buildkit_finish)
  # Other deferred calls may still add edges. Wait for them, but not for ever: one of them may be
  # waiting for us in the same way.
  cmake_language(DEFER GET_CALL_IDS later)
  get_property(waits GLOBAL PROPERTY BUILDKIT_WAITS)
  list(LENGTH waits wait_count)
  if(later AND wait_count LESS 16)
    set_property(GLOBAL APPEND PROPERTY BUILDKIT_WAITS wait)
    cmake_language(DEFER CALL _buildkit_finish)
    return()
  endif()

  _buildkit_collect_targets("${CMAKE_SOURCE_DIR}")
  get_property(built GLOBAL PROPERTY BUILDKIT_BUILT)
  get_property(imported GLOBAL PROPERTY BUILDKIT_IMPORTED)
  foreach(target IN LISTS imported)
    _buildkit_third_party_label(label ${target})
    _buildkit_describe(${target} ${target} "${label}")
  endforeach()
  foreach(target IN LISTS built)
    _buildkit_declared_label(label ${target})
    _buildkit_describe(${target} ${target} "${label}")
  endforeach()

  foreach(target IN LISTS built imported)
    if(TARGET ${target})
      _buildkit_direct_dependencies(_buildkit_dependencies_${target} unresolved ${target})
      _buildkit_judge_target(${target} "${unresolved}")
    endif()
  endforeach()
  _buildkit_write_graph()
  _buildkit_judge_includes("${built}")
  get_property(violations GLOBAL PROPERTY BUILDKIT_VIOLATIONS)
  if(violations)
    message(FATAL_ERROR "The target graph breaks its visibility rules:\n${violations}")
  endif()
  _buildkit_set_run_paths()
endfunction()

function(_buildkit_judge_target target unresolved)
  set(key ${target})
  get_target_property(is_imported ${target} IMPORTED)
  if(is_imported) # As a dependent, it belongs to the package that declares it.
    set(key ${target}/declared)
    _buildkit_declared_label(label ${target})
    _buildkit_describe(${key} ${target} "${label}")
  endif()
  set(labels "")
  foreach(dependency IN LISTS _buildkit_dependencies_${target})
    if(NOT DEFINED "_buildkit_label_${dependency}")
      _buildkit_third_party_label(label ${dependency})
      _buildkit_describe(${dependency} ${dependency} "${label}")
    endif()
    list(APPEND labels "${_buildkit_label_${dependency}}")
    _buildkit_judge_edge(report ${key} ${target} ${dependency})
    if(report)
      set_property(GLOBAL APPEND_STRING PROPERTY BUILDKIT_VIOLATIONS "${report}")
    endif()
  endforeach()

  get_target_property(type ${target} TYPE)
  if(is_imported OR type STREQUAL "UTILITY")
    return()
  endif()
  foreach(item IN LISTS unresolved)
    string(
      CONCAT report
      "  ${_buildkit_label_${target}} links ${item}\n"
      "    Its value is unknown until the generate step, so it cannot be checked.\n"
      "    Fix: name the target itself.\n"
    )
    set_property(GLOBAL APPEND_STRING PROPERTY BUILDKIT_VIOLATIONS "${report}")
  endforeach()
  _buildkit_add_to_graph(${target} ${type} ${labels})
endfunction()
