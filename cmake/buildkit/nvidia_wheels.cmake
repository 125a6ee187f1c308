# NVIDIA's libraries as their wheels lay them out. torch brings them, and a toolkit may lack them.

# Sets <out> to the folder of site-packages whose lib/ has what CMake calls CUDA::<name>.
function(_buildkit_nvidia_folder out name major)
  if(major GREATER_EQUAL 13)
    set(${out} nvidia/cu${major} PARENT_SCOPE)
    return()
  endif()
  string(TOLOWER "${name}" package)
  string(REGEX REPLACE "^cudart$" "cuda_runtime" package "${package}")
  string(REGEX REPLACE "^(nvrtc|cupti)$" "cuda_\\1" package "${package}")
  string(REGEX REPLACE "^cublaslt$" "cublas" package "${package}")
  set(${out} nvidia/${package} PARENT_SCOPE)
endfunction()

# Makes those CUDA:: targets that do not exist, as far as the environment has their wheels.
function(_buildkit_import_nvidia_wheels major)
  _buildkit_package_folders(sites)
  set(names "cudart;nvrtc;nvJitLink;cublas;cublasLt;cufft;curand;cusolver;cusparse")
  foreach(name IN LISTS names)
    _buildkit_nvidia_folder(folder ${name} ${major})
    foreach(site IN LISTS sites)
      # A wheel has no plain .so, and a glob takes brackets as its own.
      string(REGEX REPLACE "[][*?]" "[\\0]" pattern "${site}/${folder}")
      file(GLOB files "${pattern}/lib/lib${name}.so.*")
      if(files AND IS_DIRECTORY "${site}/${folder}/include" AND NOT TARGET CUDA::${name})
        list(GET files 0 file)
        add_library(CUDA::${name} SHARED IMPORTED GLOBAL)
        set_target_properties(CUDA::${name} PROPERTIES IMPORTED_LOCATION "${file}")
        # That folder also has the runtime's headers, and the toolkit's own must come first.
        set(includes ${CUDAToolkit_INCLUDE_DIRS} "${site}/${folder}/include")
        target_include_directories(CUDA::${name} INTERFACE ${includes})
      endif()
    endforeach()
  endforeach()
endfunction()
