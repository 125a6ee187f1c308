find_package(Threads REQUIRED)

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
  compiled_model.cpp
  custom_operators.cpp
  delegate.cpp
  executable.cpp
  generator.cpp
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
  ${CMAKE_DL_LIBS}
  VISIBILITY
  //backends/...
  WITHIN_VIEW
  //backends/sdk:
  //third_party/...
)
target_include_directories(aoti_common PUBLIC "${PROJECT_SOURCE_DIR}/backends")
target_compile_definitions(aoti_common PUBLIC EXPORT_AOTI_FUNCTIONS)
