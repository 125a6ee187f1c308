"""Written by backends/generate.py from buildkit/data/. Make changes there."""

HOST_BACKEND = "AotiHostBackend"
CUDA_BACKEND = "AotiCudaBackend"
DEVICES = {"AotiHostBackend": "cpu", "AotiCudaBackend": "cuda", "CudaBackend": "cuda"}
PAYLOAD_TAG = b"BKAOTI0004"
SIGNATURE_SPEC = "signature"
SIGNATURE_FORMAT = 1
CUSTOM_INFIX = "_custom_"
SDK_FOLDER = "executorch/lib"
REQUEST_FORMAT = 2
TESTED_TORCH = ["2.11", "2.12", "2.13", "2.14", "2.15"]
REPLY_MARK = "buildkit: "
