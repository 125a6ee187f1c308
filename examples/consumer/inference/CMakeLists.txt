find_package(ExecuTorchAoti 0.1 REQUIRED COMPONENTS host)

add_library(inference STATIC inference.cpp)
target_include_directories(inference PUBLIC .)
# The kernels serve any operator that the program left to ExecuTorch.
target_link_libraries(
  inference
  PRIVATE executorch_aoti::aoti_host_backend executorch::kernels_optimized
)
