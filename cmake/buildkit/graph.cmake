# Writes the target graph to buildkit-graph.json in the top build directory, for `buildkit graph`.

# The labels of the targets that it depends on follow.
function(_buildkit_add_to_graph target type)
  set(label "${_buildkit_label_${target}}")
  set(visibility "${_buildkit_visibility_${target}}")
  set(within_view "${_buildkit_within_view_${target}}")
  set(deps "${ARGN}")
  foreach(field label visibility within_view deps)
    if(NOT "${${field}}" STREQUAL "")
      string(REGEX REPLACE "[\"\\\\]" "\\\\\\0" text "${${field}}")
      string(REPLACE ";" "\", \"" ${field} "\"${text}\"")
    endif()
  endforeach()
  string(
    CONCAT node
    "{\"label\": ${label}, \"type\": \"${type}\", \"visibility\": [${visibility}], "
    "\"within_view\": [${within_view}], \"deps\": [${deps}]}"
  )
  set_property(GLOBAL APPEND PROPERTY BUILDKIT_GRAPH "${node}")
endfunction()

function(_buildkit_write_graph)
  get_property(nodes GLOBAL PROPERTY BUILDKIT_GRAPH)
  string(REPLACE "};{" "},\n  {" nodes "${nodes}")
  file(
    WRITE "${CMAKE_BINARY_DIR}/buildkit-graph.json"
    "{\"format\": 1, \"targets\": [\n  ${nodes}\n]}\n"
  )
endfunction()
