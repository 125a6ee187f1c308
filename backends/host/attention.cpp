// A task has some queries of one head, whose scores stay in its thread's cache.
#include "host/attention.h"

#include "host/blas.h"
#include "host/host_device.h"
#include "host/softmax.h"
#include "ops/masks.h"

namespace executorch_aoti {
namespace {

constexpr int64_t kQueriesInATask = 128;

// All are [batch, heads, length, width], but the mask, which ends in the keys.
struct Attention {
  Tensor query, key, value, out;
  std::optional<Tensor> mask;  // Of bool or float32.
  bool is_causal;
  float scale;
};

Tensor as_float_rows(const Tensor& tensor) {
  const bool is_ready = tensor.dtype == DType::k_float32 && tensor.strides[3] == 1 &&
                        tensor.strides[2] >= tensor.sizes[3];
  return is_ready ? tensor : device().clone(tensor, DType::k_float32);
}

int64_t place_in(const Tensor& tensor, int64_t batch, int64_t head, int64_t row) {
  return batch * tensor.strides[0] + head * tensor.strides[1] + row * tensor.strides[2];
}

void add_mask(float* scores, int64_t count, const Tensor& mask, int64_t place) {
  const int64_t step = mask.strides[3];
  if (mask.dtype == DType::k_bool) {
    constexpr float kAdded[] = {-INFINITY, 0};
    const uint8_t* allows = mask.data<uint8_t>() + place;
    for (int64_t i = 0; i < count; ++i) scores[i] += kAdded[allows[i * step] != 0];
  } else {
    const float* added = mask.data<float>() + place;
    for (int64_t i = 0; i < count; ++i) scores[i] += added[i * step];
  }
}

void attend_some(const Attention& a, int64_t batch, int64_t head, int64_t first) {
  const int64_t rows = std::min(kQueriesInATask, a.query.sizes[2] - first);
  const int64_t keys = a.is_causal ? std::min(first + rows, a.key.sizes[2]) : a.key.sizes[2];
  const int64_t key_head = head / (a.query.sizes[1] / a.key.sizes[1]), width = a.query.sizes[3];
  const auto block = [&](const Tensor& tensor, int64_t own_head, int64_t row, bool flipped) {
    return Block<float>{tensor.data<float>() + place_in(tensor, batch, own_head, row),
                        tensor.strides[2], flipped};
  };
  const Tensor all_scores = host_tensor({rows, keys}, DType::k_float32);
  const Block<float> scores{all_scores.data<float>(), keys};
  multiply_block<float>(scores, block(a.query, head, first, false), block(a.key, key_head, 0, true),
                        rows, keys, width, 0, a.scale);
  for (int64_t row = 0; row < rows; ++row) {
    float* own = scores.data + row * keys;
    const int64_t seen = a.is_causal ? std::min(first + row + 1, keys) : keys;
    if (a.mask) add_mask(own, seen, *a.mask, place_in(*a.mask, batch, head, first + row));
    ops::softmax(own, seen);
    std::fill(own + seen, own + keys, 0.0f);
  }
  multiply_block<float>(block(a.out, head, first, false), scores,
                        block(a.value, key_head, 0, false), rows, width, keys, 0, 1);
}

void attend(const Attention& a) {
  const Shape& sizes = a.query.sizes;
  const int64_t heads = sizes[0] * sizes[1], parts = (sizes[2] - 1) / kQueriesInATask + 1;
  const int64_t work = 2 * heads * cost_of(sizes[2], a.key.sizes[2], sizes[3]);
  host().share(heads * parts, work, [&](int64_t task) {
    attend_some(a, task / parts / sizes[1], task / parts % sizes[1],
                task % parts * kQueriesInATask);
  });
}

}  // namespace
}  // namespace executorch_aoti

using namespace executorch_aoti;

AOTITorchError aoti_torch_cpu_attention(AtenTensorHandle query, AtenTensorHandle key,
                                        AtenTensorHandle value, AtenTensorHandle* mask,
                                        int32_t causal, double scale, AtenTensorHandle* result) {
  return shim([&] {
    const Tensor &queries = tensor_of(query), &keys = tensor_of(key);
    const Shape& sizes = queries.sizes;
    const Tensor out = device().empty({sizes[0], sizes[2], sizes[1], sizes[3]}, DType::k_float32);
    const auto wide_mask = ops::wide_mask(optional_tensor(mask), queries, keys, DType::k_float32);
    if (out.numel() && keys.numel()) {
      attend({as_float_rows(queries), as_float_rows(keys), as_float_rows(tensor_of(value)),
              out.transpose(1, 2), wide_mask, causal != 0, static_cast<float>(scale)});
    } else if (out.numel()) {
      device().fill_zero(out.data(), out.nbytes());
    }
    *result = new_handle(device().dense(out, queries.dtype));
  });
}
