# What other projects use of the wheel: the CMake package, the target graph, the list of shims.
include(CMakePackageConfigHelpers)

set(destination lib/cmake/ExecuTorchAoti)
configure_file(ExecuTorchAotiConfig.cmake.in ExecuTorchAotiConfig.cmake @ONLY)
write_basic_package_version_file(ExecuTorchAotiConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT ExecuTorchAotiTargets NAMESPACE executorch_aoti:: DESTINATION ${destination})
install(
  FILES
    "${CMAKE_CURRENT_BINARY_DIR}/ExecuTorchAotiConfig.cmake"
    "${CMAKE_CURRENT_BINARY_DIR}/ExecuTorchAotiConfigVersion.cmake"
  DESTINATION ${destination}
)

install(FILES "${CMAKE_BINARY_DIR}/buildkit-graph.json" DESTINATION .)

include(shim_definitions.cmake)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/aoti_cuda_shims.def" DESTINATION lib)

# Windows has no run path: what the runner links must lie beside it.
if(WIN32)
  install(IMPORTED_RUNTIME_ARTIFACTS executorch::runtime executorch::threadpool DESTINATION bin)
endif()
