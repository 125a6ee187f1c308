// The device-independent part of AOTInductor's C interface.
#include <executorch/runtime/platform/log.h>

#include <cstring>

#include "common/shim.h"

namespace executorch_aoti {
namespace {

Shape shape_of(const int64_t* values, int64_t count) { return Shape(values, values + count); }

Tensor empty(Shape sizes, Shape strides, DType dtype, Place place) {
  if (place == device().place()) return device().empty(sizes, strides, dtype);
  AOTI_CHECK(place == Place::kHost, NotSupported, "the model asks for memory of device type ",
             static_cast<int>(place), ", which this backend does not have");
  context().used_host = true;
  return make_tensor(std::move(sizes), std::move(strides), dtype, place, allocate_host);
}

void copy(const Tensor& to, const Tensor& from) {
  if (to.place == Place::kHost || from.place == Place::kHost) context().used_host = true;
  device().copy(to, from);
}

AtenTensorHandle clone(const Tensor& tensor, Shape strides) {
  Tensor result = empty(tensor.sizes, std::move(strides), tensor.dtype, tensor.place);
  copy(result, tensor);
  return new_handle(std::move(result));
}

size_t dimension(const Tensor& tensor, int64_t d) {
  AOTI_CHECK(d >= -tensor.dim() && d < tensor.dim(), InvalidArgument, "no dimension ", d, " in ",
             to_string(tensor.sizes));
  return static_cast<size_t>(d < 0 ? d + tensor.dim() : d);
}

AOTITorchError read_item(AtenTensorHandle handle, void* value, DType dtype) {
  return shim([&] {
    const Tensor& tensor = tensor_of(handle);
    AOTI_CHECK(tensor.numel() == 1, InvalidArgument, "item() of ", to_string(tensor.sizes));
    Tensor on_host = host_tensor({}, tensor.dtype);
    copy(on_host, tensor.view({}, {}));
    copy_on_host(Tensor::borrow(value, {}, {}, dtype, Place::kHost), on_host);
  });
}

AOTITorchError wrap_scalar(const void* value, DType dtype, AtenTensorHandle* result) {
  return shim([&] {
    Tensor tensor = empty({}, {}, dtype, Place::kHost);
    std::memcpy(tensor.data(), value, size_of(dtype));
    *result = new_handle(std::move(tensor));
  });
}

}  // namespace

Context*& current_context() {
  static thread_local Context* current = nullptr;
  return current;
}

AtenTensorHandle new_handle(Tensor tensor) {
  Context* now = current_context();
  Handle* handle = now && now->binding_weights
                       ? &now->weight_handles.emplace_back(Handle{std::move(tensor), true})
                       : new Handle{std::move(tensor)};
  return reinterpret_cast<AtenTensorHandle>(handle);
}

}  // namespace executorch_aoti

using namespace executorch_aoti;

extern "C" {

// Codes

#define AOTI_CODE(name, code) \
  int32_t aoti_torch_##name() { return code; }
#define AOTI_DTYPE_CODE(name, code, size) AOTI_CODE(dtype_##name, code)
AOTI_DTYPES(AOTI_DTYPE_CODE)
AOTI_CODE(device_type_cpu, 0)
AOTI_CODE(device_type_cuda, 1)
AOTI_CODE(layout_strided, 0)
AOTI_CODE(memory_format_contiguous_format, 0)
AOTI_CODE(memory_format_preserve_format, 1)
AOTI_CODE(memory_format_channels_last, 2)
AOTI_CODE(memory_format_channels_last_3d, 3)

size_t aoti_torch_dtype_element_size(int32_t dtype) { return size_of(DType{dtype}); }

// Queries

#define AOTI_QUERY(name, Type, expression)                                  \
  AOTITorchError aoti_torch_##name(AtenTensorHandle handle, Type* result) { \
    return shim([&] {                                                       \
      [[maybe_unused]] Tensor& tensor = tensor_of(handle);                  \
      *result = static_cast<Type>(expression);                              \
    });                                                                     \
  }
AOTI_QUERY(get_data_ptr, void*, tensor.data())
AOTI_QUERY(get_dim, int64_t, tensor.dim())
AOTI_QUERY(get_numel, int64_t, tensor.numel())
AOTI_QUERY(get_sizes, int64_t*, tensor.sizes.data())
AOTI_QUERY(get_strides, int64_t*, tensor.strides.data())
AOTI_QUERY(get_dtype, int32_t, tensor.dtype)
AOTI_QUERY(get_device_type, int32_t, tensor.place)
AOTI_QUERY(get_device_index, int32_t, tensor.place == Place::kHost ? -1 : device().index())
AOTI_QUERY(get_layout, int32_t, aoti_torch_layout_strided())
AOTI_QUERY(get_storage_offset, int64_t, tensor.offset)
AOTI_QUERY(get_storage_size, int64_t, tensor.storage_bytes)
AOTI_QUERY(get_storage_numel, int64_t, tensor.storage_bytes / size_of(tensor.dtype))
AOTI_QUERY(is_contiguous, bool, tensor.is_contiguous())
AOTI_QUERY(is_defined, bool, tensor.storage.get() != nullptr || tensor.numel() == 0)

AOTITorchError aoti_torch_get_size(AtenTensorHandle self, int64_t d, int64_t* result) {
  return shim([&] { *result = tensor_of(self).sizes[dimension(tensor_of(self), d)]; });
}

AOTITorchError aoti_torch_get_stride(AtenTensorHandle self, int64_t d, int64_t* result) {
  return shim([&] { *result = tensor_of(self).strides[dimension(tensor_of(self), d)]; });
}

// Scalars

#define AOTI_ITEM(name, Type)                                                 \
  AOTITorchError aoti_torch_item_##name(AtenTensorHandle self, Type* value) { \
    return read_item(self, value, DType::k_##name);                           \
  }
#define AOTI_SCALAR(name, Type)                                                             \
  AOTI_ITEM(name, Type)                                                                     \
  AOTITorchError aoti_torch_scalar_to_tensor_##name(Type value, AtenTensorHandle* result) { \
    return wrap_scalar(&value, DType::k_##name, result);                                    \
  }
AOTI_ITEM(float16, c10::Half)
AOTI_ITEM(bfloat16, c10::BFloat16)
AOTI_SCALAR(bool, bool)
AOTI_SCALAR(uint8, uint8_t)
AOTI_SCALAR(uint16, uint16_t)
AOTI_SCALAR(uint32, uint32_t)
AOTI_SCALAR(uint64, uint64_t)
AOTI_SCALAR(int8, int8_t)
AOTI_SCALAR(int16, int16_t)
AOTI_SCALAR(int32, int32_t)
AOTI_SCALAR(int64, int64_t)
AOTI_SCALAR(float32, float)
AOTI_SCALAR(float64, double)

// Lifetime and views

AOTITorchError aoti_torch_empty_strided(int64_t ndim, const int64_t* sizes, const int64_t* strides,
                                        int32_t dtype, int32_t device_type, int32_t,
                                        AtenTensorHandle* result) {
  return shim([&] {
    *result = new_handle(
        empty(shape_of(sizes, ndim), shape_of(strides, ndim), DType{dtype}, Place{device_type}));
  });
}

// Copies to and from the host finish before they return, so these need no pinning.
AOTITorchError aoti_torch_empty_strided_pinned(int64_t ndim, const int64_t* sizes,
                                               const int64_t* strides, int32_t dtype,
                                               int32_t device_type, int32_t device_index,
                                               AtenTensorHandle* result) {
  return aoti_torch_empty_strided(ndim, sizes, strides, dtype, device_type, device_index, result);
}

AOTITorchError aoti_torch_create_tensor_from_blob(void* data, int64_t ndim, const int64_t* sizes,
                                                  const int64_t* strides, int64_t offset,
                                                  int32_t dtype, int32_t device_type, int32_t,
                                                  AtenTensorHandle* result) {
  return shim([&] {
    Tensor tensor = Tensor::borrow(data, shape_of(sizes, ndim), shape_of(strides, ndim),
                                   DType{dtype}, Place{device_type});
    tensor.offset = offset;
    tensor.storage_bytes = span_bytes(tensor.sizes, tensor.strides, tensor.dtype, offset);
    *result = new_handle(std::move(tensor));
  });
}

AOTITorchError aoti_torch_create_tensor_from_blob_v2(void* data, int64_t ndim, const int64_t* sizes,
                                                     const int64_t* strides, int64_t offset,
                                                     int32_t dtype, int32_t device_type,
                                                     int32_t device_index, AtenTensorHandle* result,
                                                     int32_t layout, const uint8_t*, int64_t) {
  if (layout != aoti_torch_layout_strided()) {
    return shim([&] { AOTI_FAIL(NotSupported, "tensor layout ", layout, " is not strided"); });
  }
  return aoti_torch_create_tensor_from_blob(data, ndim, sizes, strides, offset, dtype, device_type,
                                            device_index, result);
}

AOTITorchError aoti_torch_new_uninitialized_tensor(AtenTensorHandle* result) {
  return shim([&] { *result = new_handle({}); });
}

AOTITorchError aoti_torch_new_tensor_handle(AtenTensorHandle self, AtenTensorHandle* result) {
  return shim([&] { *result = new_handle(tensor_of(self)); });
}

AOTITorchError aoti_torch_assign_tensors_out(AtenTensorHandle self, AtenTensorHandle* result) {
  return aoti_torch_new_tensor_handle(self, result);
}

AOTITorchError aoti_torch_assign_tensors(AtenTensorHandle from, AtenTensorHandle to) {
  return shim([&] { tensor_of(to) = tensor_of(from); });
}

AOTITorchError aoti_torch_delete_tensor_object(AtenTensorHandle self) {
  auto* handle = reinterpret_cast<Handle*>(self);
  if (handle && !handle->owned_by_context) delete handle;
  return AOTI_TORCH_SUCCESS;
}

AOTITorchError aoti_torch__reinterpret_tensor(AtenTensorHandle self, int64_t ndim,
                                              const int64_t* sizes, const int64_t* strides,
                                              int64_t extra_offset, AtenTensorHandle* result) {
  return shim([&] {
    *result = new_handle(
        tensor_of(self).view(shape_of(sizes, ndim), shape_of(strides, ndim), extra_offset));
  });
}

AOTITorchError aoti_torch_as_strided(AtenTensorHandle self, const int64_t* sizes,
                                     const int64_t* strides, AtenTensorHandle* result) {
  return shim([&] {
    const Tensor& tensor = tensor_of(self);
    *result =
        new_handle(tensor.view(shape_of(sizes, tensor.dim()), shape_of(strides, tensor.dim())));
  });
}

AOTITorchError aoti_torch__alloc_from_pool(AtenTensorHandle self, int64_t offset_bytes,
                                           int32_t dtype, int64_t ndim, const int64_t* sizes,
                                           const int64_t* strides, AtenTensorHandle* result) {
  return shim([&] {
    const Tensor& pool = tensor_of(self);
    *result = new_handle(make_tensor(
        shape_of(sizes, ndim), shape_of(strides, ndim), DType{dtype}, pool.place,
        [&](size_t) { return Memory(pool.storage, pool.data<char>() + offset_bytes); }));
  });
}

// Data

AOTITorchError aoti_torch_clone(AtenTensorHandle self, AtenTensorHandle* result) {
  return shim([&] {
    const Tensor& tensor = tensor_of(self);
    *result = clone(tensor, tensor.is_dense() ? tensor.strides : contiguous_strides(tensor.sizes));
  });
}

AOTITorchError aoti_torch_clone_preserve_strides(AtenTensorHandle self, AtenTensorHandle* result) {
  return shim([&] { *result = clone(tensor_of(self), tensor_of(self).strides); });
}

AOTITorchError aoti_torch_copy_(AtenTensorHandle self, AtenTensorHandle from, int32_t) {
  return shim([&] { copy(tensor_of(self), tensor_of(from)); });
}

AOTITorchError aoti_torch_zero_(AtenTensorHandle self) {
  return shim([&] {
    const Tensor& tensor = tensor_of(self);
    if (tensor.place == device().place() && tensor.is_contiguous()) {
      return device().fill_zero(tensor.data(), tensor.nbytes());
    }
    Tensor zero = device().empty({}, tensor.dtype);
    device().fill_zero(zero.data(), zero.nbytes());
    copy(tensor, zero);
  });
}

// Other

bool aoti_torch_grad_mode_is_enabled() { return false; }
void aoti_torch_grad_mode_set_enabled(bool) {}

// The caller goes on to use what it checked, so this must not return. The entry point catches it.
void aoti_torch_check(bool condition, const char*, const char*, uint32_t, const char* message) {
  if (!condition) throw std::runtime_error(message ? message : "a check failed");
}

AOTITorchError aoti_torch_mark(const char* kernel, const char* layers) {
  return shim([&] { device().mark(kernel, layers); });
}

void aoti_torch_warn(const char*, const char*, uint32_t, const char* message) {
  ET_LOG(Info, "AOTInductor: %s", message);
}

}  // extern "C"

ShimTable executorch_aoti::with_tensor_shims(ShimTable table) {
  table.insert({
#include "common/tensor_shims.inc"
  });
  return table;
}
