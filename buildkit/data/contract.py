"""What buildkit and the delegate must agree on."""

DISTRIBUTION = "executorch-aoti"

# By backend id: the device of each of ours, and the library of each that the runner can load.
DEVICES = {"AotiHostBackend": "cpu", "AotiCudaBackend": "cuda", "CudaBackend": "cuda"}
BACKENDS = {
    "AotiHostBackend": "aoti_host_backend",
    "AotiCudaBackend": "aoti_cuda_backend",
    "CudaBackend": "aoti_cuda_backend",
    "XnnpackBackend": "executorch_backend_xnnpack",
}
