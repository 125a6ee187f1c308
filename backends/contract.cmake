# Written by backends/generate.py from buildkit/data/. Make changes there.
set(sdk_folder executorch/lib)
set(cuda_folders nvidia/cu13/lib nvidia/cuda_runtime/lib nvidia/cublas/lib nvidia/cudnn/lib)
