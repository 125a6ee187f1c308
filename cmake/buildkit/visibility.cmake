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
  if(NOT CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
    cmake_language(DEFER CALL _buildkit_keep_imported_edges)
  endif()
endfunction()

# A target that never opted in (an imported one, or another project's) is visible to all.
function(_buildkit_lists_of out_visibility out_within_view target)
  set(${out_visibility} PUBLIC PARENT_SCOPE)
  set(${out_within_view} "" PARENT_SCOPE)
  if(TARGET ${target})
    get_property(declared TARGET ${target} PROPERTY BUILDKIT_VISIBILITY SET)
    if(declared)
      get_property(${out_visibility} TARGET ${target} PROPERTY BUILDKIT_VISIBILITY)
      get_property(${out_within_view} TARGET ${target} PROPERTY BUILDKIT_WITHIN_VIEW)
      return(PROPAGATE ${out_visibility} ${out_within_view})
    endif()
  endif()
endfunction()

# Sets <out> to the report on one edge: empty if it is allowed.
function(_buildkit_judge_edge out target dependency)
  _buildkit_declared_label(from ${target})
  _buildkit_label(to ${dependency})
  _buildkit_package_of(from_package "${from}")
  _buildkit_package_of(to_package "${to}")
  set(report "")
  if(NOT from_package STREQUAL to_package)
    _buildkit_lists_of(visibility _ ${dependency})
    _buildkit_matches(visible "${from}" ${visibility})
    if(NOT visible)
      _buildkit_refusal(report "${from}" "${to}" VISIBILITY ${dependency} "${from}" ${visibility})
    endif()
    _buildkit_lists_of(_ within_view ${target})
    _buildkit_matches(in_view "${to}" ${within_view})
    if(within_view AND NOT in_view)
      _buildkit_refusal(report "${from}" "${to}" WITHIN_VIEW ${target} "${to}" ${within_view})
    endif()
  endif()
  set(${out} "${report}" PARENT_SCOPE)
endfunction()

# Appends to <out> that the <keyword> list of <owner>, which follows, lacks <missing>.
function(
  _buildkit_refusal
  out
  from
  to
  keyword
  owner
  missing
)
  list(JOIN ARGN " " patterns)
  if(NOT patterns)
    set(patterns "empty, so only its own package may")
  endif()
  get_target_property(directory ${owner} SOURCE_DIR)
  string(
    APPEND ${out}
    "  ${from} may not depend on ${to}\n"
    "    The ${keyword} of ${owner} is ${patterns}.\n"
    "    Fix: drop the dependency, or add ${missing} to that list in ${directory}/CMakeLists.txt\n"
  )
  return(PROPAGATE ${out})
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

  _buildkit_targets_under(built imported "${CMAKE_SOURCE_DIR}")
  set(violations "")
  set(nodes "")
  foreach(target IN LISTS built imported)
    if(NOT TARGET ${target})
      continue()
    endif()
    _buildkit_direct_dependencies(dependencies unresolved ${target} "${imported}")
    foreach(dependency IN LISTS dependencies)
      _buildkit_judge_edge(report ${target} ${dependency})
      string(APPEND violations "${report}")
    endforeach()

    get_target_property(type ${target} TYPE)
    if(target IN_LIST imported OR type STREQUAL "UTILITY")
      continue()
    endif()
    _buildkit_label(label ${target})
    foreach(item IN LISTS unresolved)
      string(
        APPEND violations
        "  ${label} links ${item}\n"
        "    Its value is unknown until the generate step, so it cannot be checked.\n"
        "    Fix: name the target itself.\n"
      )
    endforeach()
    _buildkit_graph_node(node ${target} ${dependencies})
    list(APPEND nodes "${node}")
  endforeach()

  _buildkit_write_graph("${nodes}")
  _buildkit_judge_includes(report "${built}")
  string(APPEND violations "${report}")
  if(violations)
    message(FATAL_ERROR "The target graph breaks its visibility rules:\n${violations}")
  endif()
endfunction()
