# Any folder may find the package again. The program decides which backends it carries.
find_package(ExecuTorchAoti 0.1 REQUIRED OPTIONAL_COMPONENTS cuda)

add_executable(run_model main.cpp)
set_target_properties(run_model PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
target_link_libraries(run_model PRIVATE inference)
if(ExecuTorchAoti_cuda_FOUND)
  target_link_libraries(run_model PRIVATE executorch_aoti::aoti_cuda_backend)
endif()
