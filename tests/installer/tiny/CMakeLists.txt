# Stands where the delegate does, so that a whole install takes seconds. It is a real build: it
# includes a header from each of the two wheels, as the delegate does.
cmake_minimum_required(VERSION 3.28)
project(tiny CXX)
list(GET BUILDKIT_PACKAGE_PATH 0 staged)
add_library(tiny SHARED backends/tiny.cpp)
target_include_directories(tiny PRIVATE "${staged}/torch/include" "${staged}/executorch/include")
add_custom_command(
  TARGET tiny
  PRE_LINK
  COMMAND sh "${PROJECT_SOURCE_DIR}/backends/gate.sh" build
  VERBATIM
)
install(TARGETS tiny DESTINATION .)
