// The operators that Inductor leaves to the runtime, for either flavour. One source file of each
// includes this, after defining AOTI_ON_DEVICE(name) and a function `device_loop()`.
#pragma once

#include "common/shim.h"
#include "ops/indexing.h"
#include "ops/random.h"
#include "ops/sort.h"

namespace executorch_aoti {
namespace {

// A model on the GPU may keep small index and value tensors on the host.
Tensor on_device(const Tensor& tensor) {
  if (tensor.place == device().place()) return tensor;
  context().used_host = true;
  return device().clone(tensor);
}

// Index tensors as positions. A mask's size depends on its values, so it is read on the host.
class Indices {
 public:
  void add(const Tensor* index) {
    if (!index) return pointers.push_back(nullptr);
    if (index->dtype != DType::k_bool && index->dtype != DType::k_uint8) return keep(*index);
    context().used_host = true;
    const Tensor mask = host_tensor(index->sizes, index->dtype);
    device().copy(mask, *index);
    const uint8_t* flags = mask.data<uint8_t>();
    const int64_t count = mask.numel() - std::count(flags, flags + mask.numel(), 0);
    for (int64_t d = 0; d < mask.dim(); ++d) {
      const Tensor positions = host_tensor({count}, DType::k_int64);
      int64_t* next = positions.data<int64_t>();
      for (int64_t i = 0, end = mask.numel(); i < end; ++i) {
        if (flags[i]) *next++ = i / mask.strides[d] % mask.sizes[d];
      }
      keep(positions);
    }
  }

  std::vector<const Tensor*> pointers;

 private:
  void keep(const Tensor& index) { pointers.push_back(&tensors_.emplace_back(on_device(index))); }

  std::deque<Tensor> tensors_;
};

// The generated code passes `self` as `out`, to update it in place.
const Tensor& updated(AtenTensorHandle out, AtenTensorHandle self) {
  if (tensor_of(out).data() != tensor_of(self).data())
    device().copy(tensor_of(out), tensor_of(self));
  return tensor_of(out);
}

void return_pair(std::pair<Tensor, Tensor> pair, AtenTensorHandle* first,
                 AtenTensorHandle* second) {
  *first = new_handle(std::move(pair.first));
  *second = new_handle(std::move(pair.second));
}

}  // namespace
}  // namespace executorch_aoti

using namespace executorch_aoti;

extern "C" {

AOTITorchError AOTI_ON_DEVICE(index_Tensor)(AtenTensorHandle self, const AtenTensorHandle** list,
                                            int64_t count, AtenTensorHandle* result) {
  return shim([&] {
    Indices indices;
    for (int64_t i = 0; i < count; ++i) indices.add(optional_tensor(list[i]));
    *result = new_handle(ops::index(device_loop(), device(), tensor_of(self), indices.pointers));
  });
}

AOTITorchError aoti_torch_index_put_out(AtenTensorHandle out, AtenTensorHandle self,
                                        const AtenTensorHandle* list, const uint32_t count,
                                        const AtenTensorHandle values, bool accumulate) {
  return shim([&] {
    Indices indices;
    for (uint32_t i = 0; i < count; ++i) indices.add(optional_tensor(list + i));
    ops::index_put(device_loop(), updated(out, self), indices.pointers,
                   on_device(tensor_of(values)), accumulate);
  });
}

AOTITorchError AOTI_ON_DEVICE(scatter_src_out)(AtenTensorHandle out, AtenTensorHandle self,
                                               int64_t dim, AtenTensorHandle index,
                                               AtenTensorHandle source) {
  return shim([&] {
    ops::scatter(device_loop(), updated(out, self), dim, tensor_of(index), tensor_of(source),
                 ops::Combine::kAssign);
  });
}

AOTITorchError AOTI_ON_DEVICE(scatter_value_out)(AtenTensorHandle out, AtenTensorHandle self,
                                                 int64_t dim, AtenTensorHandle index,
                                                 double value) {
  return shim([&] {
    const Tensor source = ops::filled(device_loop(), device(), {}, tensor_of(self).dtype, value);
    ops::scatter(device_loop(), updated(out, self), dim, tensor_of(index), source,
                 ops::Combine::kAssign);
  });
}

AOTITorchError AOTI_ON_DEVICE(scatter_reduce_two_out)(AtenTensorHandle out, AtenTensorHandle self,
                                                      int64_t dim, AtenTensorHandle index,
                                                      AtenTensorHandle source, const char* reduce,
                                                      int32_t include_self) {
  return shim([&] {
    ops::scatter_reduce(device_loop(), device(), updated(out, self), dim, tensor_of(index),
                        tensor_of(source), reduce, include_self);
  });
}

AOTITorchError AOTI_ON_DEVICE(sort_stable)(AtenTensorHandle self, int32_t*, int64_t dim,
                                           int32_t descending, AtenTensorHandle* values,
                                           AtenTensorHandle* positions) {
  return shim([&] {
    return_pair(ops::sort(device_loop(), device(), tensor_of(self), dim, descending), values,
                positions);
  });
}

AOTITorchError AOTI_ON_DEVICE(topk)(AtenTensorHandle self, int64_t k, int64_t dim, int32_t largest,
                                    int32_t, AtenTensorHandle* values,
                                    AtenTensorHandle* positions) {
  return shim([&] {
    return_pair(ops::sort(device_loop(), device(), tensor_of(self), dim, largest, k), values,
                positions);
  });
}

AOTITorchError AOTI_ON_DEVICE(randint_low_out)(AtenTensorHandle out, int64_t low, int64_t high,
                                               const int64_t*, int64_t) {
  return shim([&] {
    AOTI_CHECK(low < high, InvalidArgument, "randint: the range is empty");
    ops::draw(device_loop(), context(), tensor_of(out), low,
              static_cast<uint64_t>(high) - static_cast<uint64_t>(low));
  });
}

AOTITorchError AOTI_ON_DEVICE(rand)(const int64_t* sizes, int64_t rank, int32_t* dtype, int32_t*,
                                    int32_t*, int32_t, int32_t*, AtenTensorHandle* result) {
  return shim([&] {
    Tensor tensor =
        device().empty(Shape(sizes, sizes + rank), dtype ? DType{*dtype} : DType::k_float32);
    ops::draw(device_loop(), context(), tensor);
    *result = new_handle(std::move(tensor));
  });
}

}  // extern "C"
