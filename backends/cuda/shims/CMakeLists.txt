buildkit_library(
  aoti_cuda_shims
  SHARED
  SOURCES
  attention_decoding.cu
  attention_shim.cpp
  attention_tiles.cu
  depthwise.cu
  driver.cpp
  fallbacks.cu
  int4_packed.cu
  norms.cu
  quantized_rows.cu
  shims.cpp
  small_product.cu
  streamed_products.cu
  streams.cpp
  tuning.cpp
  tuning_cache.cpp
  vendor.cpp
  DEPS
  aoti_common
  aoti_cuda_kernels
  aoti_ops
  EXPORTED_DEPS
  cuda_platform
  CUDA_OPTIONS
  ${kernel_options}
  VISIBILITY
  PUBLIC
  WITHIN_VIEW
  //backends/common:
  //backends/ops:
  //backends/cuda/kernels:
  //backends/cuda/platform:
)
target_compile_definitions(aoti_cuda_shims PRIVATE USE_CUDA)
# All kernels in one unit would leave the other cores idle.
set_target_properties(aoti_cuda_shims PROPERTIES UNITY_BUILD_BATCH_SIZE 5)
aoti_install_public(aoti_cuda_shims)
aoti_read_shims(AOTI_cuda_SHIMS "${CMAKE_CURRENT_SOURCE_DIR}/shims.inc")

# ExecuTorch 1.6 has a libaoti_cuda_shims.so, and a process loads only one library of a name. On
# Windows the name must stay: models import it.
if(NOT WIN32)
  set_target_properties(aoti_cuda_shims PROPERTIES OUTPUT_NAME executorch_aoti_cuda_shims)
endif()

# Only a vendor library's headers are needed to build. torch's CUDA wheels bring them, so they are
# missing only where nothing can be exported; stock programs call neither library.
function(add_vendor_shims name header)
  set(folders "")
  foreach(package IN ITEMS nvidia.cu${CUDAToolkit_VERSION_MAJOR} nvidia.${name})
    buildkit_find_python_package(folder ${package})
    if(folder)
      list(APPEND folders "${folder}/include")
    endif()
  endforeach()
  find_path(headers ${header} HINTS ${folders} ${CUDAToolkit_INCLUDE_DIRS} NO_CACHE)
  if(NOT headers)
    message(STATUS "${header} was not found: programs that call ${name} will be refused at load")
    return()
  endif()
  string(TOUPPER ${name} upper)
  target_sources(aoti_cuda_shims PRIVATE ${ARGN})
  target_compile_definitions(aoti_cuda_shims PRIVATE AOTI_WITH_${upper})
  # Last of all, since a wheel's folder also has CUDA's own headers, perhaps of another version.
  if(MSVC)
    target_include_directories(aoti_cuda_shims PRIVATE "${headers}")
  else()
    target_compile_options(
      aoti_cuda_shims
      PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-idirafter${headers}>"
    )
  endif()
  aoti_read_shims(AOTI_cuda_SHIMS "${CMAKE_CURRENT_SOURCE_DIR}/${name}_shims.inc")
endfunction()

add_vendor_shims(cublas cublasLt.h products.cpp quantized_linear.cu)
add_vendor_shims(cudnn cudnn.h attention_cudnn.cpp convolution.cpp cudnn_graph.cpp epilogue.cu)
