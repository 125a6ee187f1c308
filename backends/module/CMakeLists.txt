buildkit_library(
  aoti_module STATIC
  SOURCES backends.cpp method.cpp module.cpp outline.cpp planned_method.cpp program_file.cpp
  EXPORTED_DEPS aoti_common
  VISIBILITY //backends/python: //backends/runner:
)
