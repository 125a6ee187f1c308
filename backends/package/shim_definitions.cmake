# Writes aoti_cuda_shims.def, from which dlltool makes the import library that programs for Windows
# are linked to. It also runs by itself: cmake -P shim_definitions.cmake
file(
  GLOB lists
  "${CMAKE_CURRENT_LIST_DIR}/../common/*.inc"
  "${CMAKE_CURRENT_LIST_DIR}/../cuda/shims/*.inc"
)
set(names "")
foreach(list IN LISTS lists)
  file(STRINGS "${list}" lines REGEX "^AOTI_SHIM\\(")
  string(REGEX MATCHALL "aoti_torch_[A-Za-z0-9_]+" found "${lines}")
  list(APPEND names ${found})
endforeach()
list(JOIN names "\n  " names)
file(
  WRITE "${CMAKE_CURRENT_BINARY_DIR}/aoti_cuda_shims.def"
  "LIBRARY aoti_cuda_shims.dll\nEXPORTS\n  ${names}\n"
)
