cmake_minimum_required(VERSION 3.28)
include(Buildkit)
project(extension LANGUAGES CXX)

buildkit_enable_cuda()
find_package_torch(LIBRARIES)
buildkit_library(
  extension
  SHARED
  SOURCES
  twice.cu
  DEPS
  torch::libraries
  CUDA::nvrtc
)
buildkit_install(extension DESTINATION extension)
