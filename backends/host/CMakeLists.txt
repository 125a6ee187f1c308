buildkit_find_python_package(openblas scipy_openblas32 REQUIRED)
find_library(
  AOTI_OPENBLAS
  NAMES scipy_openblas libscipy_openblas
  PATHS "${openblas}/lib"
  NO_DEFAULT_PATH
  NO_CACHE
  REQUIRED
)
add_library(openblas::openblas UNKNOWN IMPORTED)
set_target_properties(
  openblas::openblas
  PROPERTIES
    IMPORTED_LOCATION "${AOTI_OPENBLAS}"
    INTERFACE_INCLUDE_DIRECTORIES "${openblas}/include"
)

buildkit_library(
  aoti_host_backend
  SHARED
  SOURCES
  attention.cpp
  backend.cpp
  blas.cpp
  cached_attention.cpp
  convolution.cpp
  expert_linear.cpp
  few_rows.cpp
  host_device.cpp
  norms.cpp
  panels.cpp
  quantized_linear.cpp
  sampling.cpp
  scan.cpp
  shims.cpp
  vector_math_${system}.cpp
  DEPS
  aoti_common
  aoti_ops
  openblas::openblas
  EXPORTED_DEPS
  executorch::runtime
  VISIBILITY
  PUBLIC
  WITHIN_VIEW
  //backends/common:
  //backends/ops:
  //third_party/...
)
aoti_install_public(aoti_host_backend)
aoti_read_shims(AOTI_cpu_SHIMS "${CMAKE_CURRENT_SOURCE_DIR}/shims.inc")

# OpenBLAS comes with whatever run-time libraries its wheel has on this platform.
file(GLOB openblas_libraries "${openblas}/lib/*.so*" "${openblas}/lib/*.dll")
install(PROGRAMS ${openblas_libraries} DESTINATION lib)
file(
  GLOB openblas_licence
  LIST_DIRECTORIES false # on Windows, a pattern ignores case and matches the folder too
  "${openblas}-*.dist-info/LICENSE*"
  "${openblas}-*.dist-info/licenses/LICENSE*"
)
install(FILES ${openblas_licence} DESTINATION licenses/openblas)
