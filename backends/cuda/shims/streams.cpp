// The delegate sets the device and owns the stream before the model runs, so guards have no work.
#include "cuda/shims/declarations.h"

using namespace executorch_aoti;

AOTITorchError aoti_torch_cuda_guard_set_index(CUDAGuardHandle, int32_t index) {
  return shim([&] {
    AOTI_CHECK(index == device().index(), NotSupported, "the model moves to cuda:", index,
               ", but a partition runs on one GPU. Export it with all tensors on one");
  });
}

AOTITorchError aoti_torch_create_cuda_guard(int32_t index, CUDAGuardHandle* guard) {
  *guard = nullptr;
  return aoti_torch_cuda_guard_set_index(nullptr, index);
}

AOTITorchError aoti_torch_delete_cuda_guard(CUDAGuardHandle) { return AOTI_TORCH_SUCCESS; }

AOTITorchError aoti_torch_create_cuda_stream_guard(void* stream, int32_t,
                                                   CUDAStreamGuardHandle* guard) {
  *guard = nullptr;
  return shim([&] {
    AOTI_CHECK(stream == device().stream(), NotSupported,
               "the model uses several streams, which is not supported. Export it with one");
  });
}

AOTITorchError aoti_torch_delete_cuda_stream_guard(CUDAStreamGuardHandle) {
  return AOTI_TORCH_SUCCESS;
}

AOTITorchError aoti_torch_get_current_cuda_stream(int32_t, void** stream) {
  return shim([&] { *stream = device().stream(); });
}

AOTITorchError aoti_torch_cuda_caching_allocator_raw_alloc(uint64_t bytes, void** data) {
  return shim([&] {
    Memory memory = device().scratch(bytes);
    *data = memory.get();
    context().resources[*data] = std::move(memory);
  });
}

AOTITorchError aoti_torch_cuda_caching_allocator_raw_delete(void* data) {
  return shim([&] { context().resources.erase(data); });
}
