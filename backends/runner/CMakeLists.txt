buildkit_executable(
  executor_runner
  SOURCES
  main.cpp
  npy.cpp
  options.cpp
  DEPS
  aoti_module
  WITHIN_VIEW
  //backends/common:
  //backends/module:
)
if(MSVC)
  target_sources(executor_runner PRIVATE utf8.manifest)
endif()
aoti_install(executor_runner bin)
