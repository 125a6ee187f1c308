// The shims that call cuDNN. The build reads this list too.
AOTI_SHIM(aoti_torch_cuda_convolution_nhwc)
AOTI_SHIM(aoti_torch_cuda_fused_convolution)
