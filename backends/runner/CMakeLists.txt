buildkit_executable(
  executor_runner
  SOURCES
  main.cpp
  npy.cpp
  options.cpp
  DEPS
  aoti_module
)
aoti_install(executor_runner bin)
