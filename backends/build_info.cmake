# build_info.json: what this build was made against, and which shims it has.
set(cuda null)
set(devices cpu)
if(EXECUTORCH_BUILD_CUDA)
  list(APPEND devices cuda)
  list(JOIN CMAKE_CUDA_ARCHITECTURES "\", \"" architectures)
  string(REPLACE "-real" "" architectures "${architectures}")
  set(version "${CUDAToolkit_VERSION_MAJOR}.${CUDAToolkit_VERSION_MINOR}")
  set(cuda "{\"version\": \"${version}\", \"architectures\": [\"${architectures}\"]}")
endif()

set(cuda_shims "")
foreach(device IN LISTS devices)
  aoti_read_shims(AOTI_${device}_SHIMS "${CMAKE_CURRENT_SOURCE_DIR}/common/tensor_shims.inc")
  get_property(names GLOBAL PROPERTY AOTI_${device}_SHIMS)
  list(JOIN names ", " ${device}_shims)
endforeach()

file(
  CONFIGURE
  OUTPUT build_info.json
  CONTENT
    [[{
  "format": 1,
  "executorch": "@EXECUTORCH_VERSION@",
  "torch": "@TORCH_VERSION@",
  "cuda": @cuda@,
  "shims": {"cpu": [@cpu_shims@], "cuda": [@cuda_shims@]}
}
]]
  @ONLY
)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/build_info.json" DESTINATION .)
