# buildkit_install(<target>... DESTINATION <folder>)
#
# Installs libraries and programs into a folder of a wheel. Each gets a run path, relative to itself,
# that reaches the other wheels and the installed targets that it links.
function(buildkit_install)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "DESTINATION" "")
  if(NOT DEFINED arg_DESTINATION OR NOT DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "buildkit_install takes targets, and then DESTINATION <folder>.")
  endif()
  cmake_path(
    ABSOLUTE_PATH arg_DESTINATION
    BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}"
    NORMALIZE
    OUTPUT_VARIABLE folder
  )
  foreach(target IN LISTS arg_UNPARSED_ARGUMENTS)
    install(TARGETS ${target} DESTINATION "${arg_DESTINATION}")
    set_target_properties(${target} PROPERTIES BUILDKIT_INSTALLED_IN "${folder}")
    set_property(GLOBAL APPEND PROPERTY BUILDKIT_INSTALLED ${target})
    _buildkit_keep_only_install_rpath(${target} "${arg_DESTINATION}")
  endforeach()
endfunction()

# LDFLAGS put absolute run paths before INSTALL_RPATH, and a compiler's specs put some after it.
# INSTALL_REMOVE_ENVIRONMENT_RPATH removes only the former.
function(_buildkit_keep_only_install_rpath target folder)
  get_target_property(type ${target} TYPE)
  if(WIN32 OR type STREQUAL "STATIC_LIBRARY")
    return()
  endif()
  set(name "${folder}/$<TARGET_FILE_NAME:${target}>")
  set(wanted "$<JOIN:$<TARGET_PROPERTY:${target},INSTALL_RPATH>,:>")
  install(
    CODE
      "set(file [==[${name}]==])
  cmake_path(ABSOLUTE_PATH file BASE_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}\")
  file(RPATH_SET FILE \"\$ENV{DESTDIR}\${file}\" NEW_RPATH [==[${wanted}]==])"
  )
endfunction()

# Runs once all edges are read.
function(_buildkit_set_run_paths)
  get_property(targets GLOBAL PROPERTY BUILDKIT_INSTALLED)
  if(NOT targets OR WIN32)
    return()
  endif()
  _buildkit_package_folders(sites)
  set(site "${CMAKE_INSTALL_PREFIX}")
  if(SKBUILD_PLATLIB_DIR) # The prefix may be a folder inside it.
    set(site "${SKBUILD_PLATLIB_DIR}")
  endif()
  foreach(target IN LISTS targets)
    get_target_property(origin ${target} BUILDKIT_INSTALLED_IN)
    get_property(run_path TARGET ${target} PROPERTY INSTALL_RPATH)
    _buildkit_closure(reached ${target})
    foreach(each IN LISTS reached)
      _buildkit_folders_once_installed(folders ${each} "${sites}")
      foreach(folder IN LISTS folders)
        cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY "${site}")
        file(RELATIVE_PATH relative "${origin}" "${folder}")
        string(REGEX REPLACE "/$" "" entry "$ORIGIN/${relative}")
        list(APPEND run_path "${entry}")
      endforeach()
    endforeach()
    list(REMOVE_DUPLICATES run_path)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "${run_path}")
  endforeach()
endfunction()

# Sets <out> to where the target's shared library will be, and those that it links by path. A
# relative folder is in site-packages.
function(_buildkit_folders_once_installed out target sites)
  set(${out} "")
  if(NOT TARGET ${target})
    return(PROPAGATE ${out})
  endif()
  get_property(own TARGET ${target} PROPERTY LINK_LIBRARIES)
  get_property(exported TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES)
  get_property(${out} TARGET ${target} PROPERTY BUILDKIT_INSTALLED_IN)
  get_target_property(is_imported ${target} IMPORTED)
  get_target_property(type ${target} TYPE)
  set(file "")
  if(is_imported AND type MATCHES "SHARED|UNKNOWN")
    get_target_property(file ${target} LOCATION)
  endif()

  set(is_shared "^/.*\\.so(\\.[0-9]+)*$")
  if(file MATCHES "${is_shared}" AND NOT file MATCHES "/stubs/" AND target MATCHES "^CUDA::(.+)")
    if(CUDAToolkit_VERSION_MAJOR)
      _buildkit_nvidia_folder(folder ${CMAKE_MATCH_1} ${CUDAToolkit_VERSION_MAJOR})
      list(APPEND ${out} ${folder}/lib)
    endif()
    if(target STREQUAL "CUDA::cudart")
      list(APPEND ${out} executorch_aoti/lib) # It has a copy, for where no wheel brings one.
    endif()
  endif()
  set(files ${file} ${own} ${exported})
  list(FILTER files INCLUDE REGEX "${is_shared}")
  foreach(file IN LISTS files)
    cmake_path(GET file PARENT_PATH folder)
    _buildkit_within_site(relative "${folder}" "${sites}")
    list(APPEND ${out} ${relative})
  endforeach()
  return(PROPAGATE ${out})
endfunction()

# Sets <out> to the folder's path from the nearest of <sites> above it, or to nothing.
function(_buildkit_within_site out folder sites)
  set(${out} "")
  file(REAL_PATH "${folder}" real_folder)
  list(SORT sites) # site-packages can lie inside the standard library, which is on the path too.
  foreach(site IN LISTS sites)
    cmake_path(IS_PREFIX site "${folder}" NORMALIZE is_inside)
    if(is_inside)
      file(RELATIVE_PATH ${out} "${site}" "${folder}")
    elseif(IS_DIRECTORY "${site}")
      file(REAL_PATH "${site}" site)
      cmake_path(IS_PREFIX site "${real_folder}" is_inside)
      if(is_inside)
        file(RELATIVE_PATH ${out} "${site}" "${real_folder}")
      endif()
    endif()
  endforeach()
  return(PROPAGATE ${out})
endfunction()
