# Writes the target graph to buildkit-graph.json in the top build directory, for `buildkit graph`.

function(_buildkit_json_strings out)
  set(strings ${ARGN})
  list(TRANSFORM strings REPLACE "([\"\\\\])" "\\\\\\1")
  list(TRANSFORM strings REPLACE ".+" "\"\\0\"")
  list(JOIN strings ", " strings)
  set(${out} "${strings}" PARENT_SCOPE)
endfunction()

# Sets <out> to one target as a JSON object. The targets that it depends on follow.
function(_buildkit_graph_node out target)
  _buildkit_label(label ${target})
  get_target_property(type ${target} TYPE)
  _buildkit_lists_of(visibility within_view ${target})
  set(deps "")
  foreach(dependency IN LISTS ARGN)
    _buildkit_label(dependency_label ${dependency})
    list(APPEND deps "${dependency_label}")
  endforeach()
  foreach(
    field
    label
    type
    visibility
    within_view
    deps
  )
    _buildkit_json_strings(${field} ${${field}})
  endforeach()
  string(
    CONCAT node
    "{\"label\": ${label}, \"type\": ${type}, \"visibility\": [${visibility}], "
    "\"within_view\": [${within_view}], \"deps\": [${deps}]}"
  )
  set(${out} "${node}" PARENT_SCOPE)
endfunction()

function(_buildkit_write_graph nodes)
  list(JOIN nodes ",\n  " nodes)
  file(
    WRITE "${CMAKE_BINARY_DIR}/buildkit-graph.json"
    "{\"format\": 1, \"targets\": [\n  ${nodes}\n]}\n"
  )
endfunction()
