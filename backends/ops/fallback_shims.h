// The operators that Inductor leaves to the runtime, for either flavour. One source file of each
// includes this, after defining AOTI_ON_DEVICE(name) and a function `device_loop()`.
#pragma once

#include "common/shim.h"
#include "ops/aligned.h"
#include "ops/boxes.h"
#include "ops/cached_attention.h"
#include "ops/checks.h"
#include "ops/fourier.h"
#include "ops/indexing.h"
#include "ops/norms.h"
#include "ops/random.h"
#include "ops/recurrence.h"
#include "ops/sort.h"
#include "ops/views.h"

namespace executorch_aoti {
namespace {

// A model on the GPU may keep small index and value tensors on the host.
Tensor on_device(const Tensor& tensor) {
  if (tensor.place == device().place()) return tensor;
  context().used_host = true;
  return device().clone(tensor);
}

// A row of coordinates for each element that is not zero. The count follows from the values, so
// they are read on the host.
Tensor nonzero_on_host(const Tensor& values) {
  context().used_host = true;
  const Tensor mask = host_tensor(values.sizes, DType::k_bool);
  device().copy(mask, values);
  const bool* flags = mask.data<bool>();
  const int64_t count = std::count(flags, flags + mask.numel(), true);
  Tensor rows = host_tensor({count, mask.dim()}, DType::k_int64);
  int64_t* next = rows.data<int64_t>();
  for (int64_t i = 0, end = mask.numel(); i < end; ++i) {
    for (int64_t d = 0; flags[i] && d < mask.dim(); ++d) {
      *next++ = i / mask.strides[d] % mask.sizes[d];
    }
  }
  return rows;
}

// Index tensors as positions.
class Indices {
 public:
  void add(const Tensor* index) {
    if (!index) return pointers.push_back(nullptr);
    if (index->dtype != DType::k_bool && index->dtype != DType::k_uint8) return keep(*index);
    const Tensor rows = nonzero_on_host(*index);
    for (int64_t d = 0; d < index->dim(); ++d) keep(rows.select(1, d));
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
    ops::draw(device_loop(), device(), tensor_of(out), low,
              static_cast<uint64_t>(high) - static_cast<uint64_t>(low));
  });
}

AOTITorchError AOTI_ON_DEVICE(rand)(const int64_t* sizes, int64_t rank, int32_t* dtype, int32_t*,
                                    int32_t*, int32_t, int32_t*, AtenTensorHandle* result) {
  return shim([&] {
    Tensor tensor =
        device().empty(Shape(sizes, sizes + rank), dtype ? DType{*dtype} : DType::k_float32);
    ops::draw(device_loop(), device(), tensor);
    *result = new_handle(std::move(tensor));
  });
}

AOTITorchError AOTI_ON_DEVICE(nonzero)(AtenTensorHandle self, AtenTensorHandle* result) {
  return shim([&] {
    // Column by column, as torch lays it out and the compiled model expects.
    const Tensor columns = nonzero_on_host(tensor_of(self)).transpose(0, 1);
    *result = new_handle(device().clone(columns).transpose(0, 1));
  });
}

AOTITorchError AOTI_ON_DEVICE(view_dtype)(AtenTensorHandle self, int32_t dtype,
                                          AtenTensorHandle* result) {
  return shim([&] { *result = new_handle(ops::view_dtype(tensor_of(self), DType{dtype})); });
}

AOTITorchError AOTI_ON_DEVICE(view_as_real)(AtenTensorHandle self, AtenTensorHandle* result) {
  return shim([&] { *result = new_handle(ops::view_as_real(tensor_of(self))); });
}

AOTITorchError AOTI_ON_DEVICE(view_as_complex)(AtenTensorHandle self, AtenTensorHandle* result) {
  return shim([&] { *result = new_handle(ops::view_as_complex(tensor_of(self))); });
}

AOTITorchError AOTI_ON_DEVICE(checked)(AtenTensorHandle values, int64_t lowest, int64_t highest,
                                       const char* what, AtenTensorHandle* result) {
  return shim([&] {
    *result =
        new_handle(ops::checked(device_loop(), device(), tensor_of(values), lowest, highest, what));
  });
}

AOTITorchError AOTI_ON_DEVICE(resume)(AtenTensorHandle tokens, AtenTensorHandle positions,
                                      int64_t own_length, int32_t is_recurrent,
                                      AtenTensorHandle* result) {
  return shim([&] {
    *result = new_handle(ops::resume(device_loop(), device(), tensor_of(tokens),
                                     tensor_of(positions), own_length, is_recurrent != 0));
  });
}

AOTITorchError AOTI_ON_DEVICE(paged_attention)(
    AtenTensorHandle query, AtenTensorHandle key, AtenTensorHandle value,
    AtenTensorHandle positions, AtenTensorHandle* sinks, int64_t layer, int64_t own_length,
    int64_t window, double scale, double soft_cap, AtenTensorHandle* cosines,
    AtenTensorHandle* sines, AtenTensorHandle* query_scale, AtenTensorHandle* key_scale,
    double epsilon, AtenTensorHandle* result) {
  return shim([&] {
    const auto rows_of = [](AtenTensorHandle each) {
      return ops::with_aligned_rows(device(), tensor_of(each));
    };
    const Tensor queries = rows_of(query), scores = aligned_or_none(sinks);
    const Tensor places = device().dense(tensor_of(positions));
    const Shape& sizes = queries.sizes;
    Tensor out = device().empty({sizes[0], sizes[2], sizes[1], sizes[3]}, queries.dtype);
    ops::CachedAttention attention{queries,
                                   rows_of(key),
                                   rows_of(value),
                                   out.transpose(1, 2),
                                   ops::find_layer(device(), tensor_of(key), layer, own_length),
                                   places.data<int64_t>(),
                                   scores.data<float>(),
                                   static_cast<int32_t>(window),
                                   static_cast<float>(scale),
                                   static_cast<float>(soft_cap),
                                   std::nullopt};
    if (optional_tensor(cosines)) {
      const Shape angles{sizes[0], 1, sizes[2], sizes[3]};
      attention.rotation = {rows_of(*cosines).expand(angles), rows_of(*sines).expand(angles),
                            aligned_or_none(query_scale),     aligned_or_none(key_scale),
                            static_cast<float>(epsilon),      device().empty(sizes, queries.dtype)};
    }
    ops::attend_cached(attention);
    *result = new_handle(std::move(out));
  });
}

AOTITorchError AOTI_ON_DEVICE(add_and_norm)(AtenTensorHandle x, AtenTensorHandle* addend,
                                            AtenTensorHandle* addend_scale, AtenTensorHandle scale,
                                            double epsilon, AtenTensorHandle* total,
                                            AtenTensorHandle* normed) {
  return shim([&] {
    const Tensor rows = aligned(tensor_of(x));
    const ops::AddAndNorm given{rows,
                                aligned_or_none(addend),
                                aligned_or_none(addend_scale),
                                aligned(tensor_of(scale)),
                                device().empty(rows.sizes, rows.dtype),
                                device().empty(rows.sizes, rows.dtype),
                                static_cast<float>(epsilon)};
    if (rows.numel() > 0) ops::add_and_norm(given);
    *total = new_handle(given.total), *normed = new_handle(given.normed);
  });
}

AOTITorchError AOTI_ON_DEVICE(with_images)(AtenTensorHandle embeddings, AtenTensorHandle* result) {
  return shim([&] {
    const Tensor own = device().dense(tensor_of(embeddings));
    const Step* step = device().step;
    AOTI_CHECK(!step || step->embedding_width == own.sizes[2], InvalidProgram,
               "the program's embeddings are not as it records. Export it again");
    Tensor out = device().empty(own.sizes, DType::k_float32);
    device_loop()(own.numel(),
                  ops::EmbeddingElement{step ? step->rows : nullptr, own.data<float>(),
                                        out.data<float>(), own.sizes[1] * own.sizes[2]});
    *result = new_handle(std::move(out));
  });
}

AOTITorchError AOTI_ON_DEVICE(seeing_ahead)(AtenTensorHandle passed, AtenTensorHandle is_on,
                                            const int64_t* token_bytes, int64_t layers,
                                            int64_t own_length, AtenTensorHandle* result) {
  return shim([&] {
    for (int64_t layer = 0; layer < layers; ++layer) {
      const auto& cache =
          ops::own_cache(device(), layer, own_length, token_bytes[layer] * kPageTokens);
      device_loop()(
          1, ops::AheadElement{static_cast<Row*>(cache.row.get()), tensor_of(is_on).data<float>()});
    }
    *result = new_handle(device().clone(tensor_of(passed)));
  });
}

AOTITorchError AOTI_ON_DEVICE(cached_history)(AtenTensorHandle inputs, AtenTensorHandle positions,
                                              int64_t layer, int64_t count,
                                              AtenTensorHandle* result) {
  return shim([&] {
    const Tensor given = device().dense(tensor_of(inputs));
    const Tensor places = device().dense(tensor_of(positions));
    const int64_t batch = given.sizes[0], channels = given.sizes[2];
    Tensor out = device().empty({batch, count, channels}, DType::k_float32);
    device_loop()(batch * channels, ops::HistoryElement{{device(), places, layer, count * channels},
                                                        given.data<float>(),
                                                        out.data<float>(),
                                                        count,
                                                        channels});
    *result = new_handle(std::move(out));
  });
}

AOTITorchError AOTI_ON_DEVICE(cached_recurrence)(AtenTensorHandle query, AtenTensorHandle key,
                                                 AtenTensorHandle value, AtenTensorHandle decay,
                                                 AtenTensorHandle* rate, AtenTensorHandle positions,
                                                 int64_t layer, AtenTensorHandle* result) {
  return shim([&] {
    const auto dense = [](AtenTensorHandle each) { return device().dense(tensor_of(each)); };
    const auto size = [](const Tensor& each, int d) { return static_cast<int>(each.sizes[d]); };
    const Tensor q = dense(query), k = dense(key), v = dense(value), fade = dense(decay);
    const Tensor places = dense(positions), rates = optional_tensor(rate) ? dense(*rate) : Tensor();
    AOTI_CHECK(k.sizes[3] <= ops::kWidestRecurrentKey, NotSupported, "a recurrent key is over ",
               ops::kWidestRecurrentKey, " wide");
    Tensor out = device().empty(v.sizes, DType::k_float32);
    const auto loop = device_loop();
    const ops::RecurrenceElement<decltype(loop)::kLanes> element{
        {device(), places, layer, v.sizes[2] * k.sizes[3] * v.sizes[3]},
        q.data<float>(),
        k.data<float>(),
        v.data<float>(),
        fade.data<float>(),
        rates.data<float>(),
        out.data<float>(),
        size(v, 2),
        size(k, 2),
        size(k, 3),
        size(v, 3),
        size(fade, 3)};
    loop(v.sizes[0] * v.sizes[2] * element.parts(), element);
    *result = new_handle(std::move(out));
  });
}

AOTITorchError AOTI_ON_DEVICE(fourier)(AtenTensorHandle rows, int32_t inverse,
                                       AtenTensorHandle* result) {
  return shim([&] {
    *result = new_handle(ops::fourier(device_loop(), device(), tensor_of(rows), inverse));
  });
}

AOTITorchError AOTI_ON_DEVICE(surviving_boxes)(AtenTensorHandle boxes, double threshold,
                                               AtenTensorHandle* result) {
  return shim([&] {
    *result =
        new_handle(ops::surviving_boxes(device_loop(), device(), tensor_of(boxes), threshold));
  });
}

AOTITorchError AOTI_ON_DEVICE(align_regions)(AtenTensorHandle images, AtenTensorHandle regions,
                                             double scale, int64_t rows, int64_t columns,
                                             int64_t samples, int32_t aligned,
                                             AtenTensorHandle* result) {
  return shim([&] {
    *result = new_handle(ops::align_regions(device_loop(), device(), tensor_of(images),
                                            tensor_of(regions),
                                            {scale, rows, columns, samples, aligned != 0}));
  });
}

}  // extern "C"
