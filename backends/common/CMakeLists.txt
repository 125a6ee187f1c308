find_package(Threads REQUIRED)

buildkit_find_python_package(arrow pyarrow REQUIRED)
add_library(xxhash::xxhash INTERFACE IMPORTED)
target_include_directories(xxhash::xxhash INTERFACE "${arrow}/include/arrow/vendored/xxhash")
# The header opens with its licence.
file(READ "${arrow}/include/arrow/vendored/xxhash/xxhash.h" header LIMIT 4096)
string(FIND "${header}" "*/" length)
string(SUBSTRING "${header}" 0 ${length} licence)
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/LICENSE.txt" "${licence}*/\n")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/LICENSE.txt" DESTINATION licenses/xxhash)

if(WIN32)
  set(platform platform_windows.cpp pe_binding_windows.cpp)
else()
  set(platform platform_linux.cpp elf_binding.cpp)
endif()

buildkit_library(
  aoti_common
  STATIC
  SOURCES
  arena.cpp
  checksum.cpp
  compiled_model.cpp
  custom_operators.cpp
  delegate.cpp
  executable.cpp
  generator.cpp
  gpu_code.cpp
  input_rules.cpp
  instance.cpp
  payload.cpp
  queue.cpp
  shape_conditions.cpp
  tensor.cpp
  tensor_shims.cpp
  threads.cpp
  weights.cpp
  ${platform}
  EXPORTED_DEPS
  executorch::runtime
  torch::shim_headers
  DEPS
  custom_operator
  Threads::Threads
  xxhash::xxhash
  ${CMAKE_DL_LIBS}
  VISIBILITY
  //backends/...
  WITHIN_VIEW
  //backends/sdk:
  //third_party/...
)
target_include_directories(aoti_common PUBLIC "${PROJECT_SOURCE_DIR}/backends")
target_compile_definitions(aoti_common PUBLIC EXPORT_AOTI_FUNCTIONS)
