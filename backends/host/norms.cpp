// RMS norms and rotations, in float32 and in a form that compilers turn into vector code.
#include "host/norms.h"

#include <cmath>

#include "host/host_device.h"
#include "host/softmax.h"
#include "ops/norms.h"

namespace executorch_aoti::ops {
namespace {

// What a value costs, in the multiplications of a product.
constexpr int64_t kWork = 32;

Tensor widened(const Tensor& tensor) {
  return tensor.data() ? device().dense(tensor, DType::k_float32) : tensor;
}

// Where float32 results go on their way to `out`.
Tensor room_for(const Tensor& out) {
  return out.dtype == DType::k_float32 ? out : device().empty(out.sizes, DType::k_float32);
}

void deliver(const Tensor& out, const Tensor& room) {
  if (out.data() != room.data()) copy_on_host(out, room);
}

// `out` is not `x`. Without a scale, it is a copy.
void norm(float* out, const float* x, const float* scale, int64_t width, float epsilon) {
  if (!scale) return void(std::copy_n(x, width, out));
  for (int64_t i = 0; i < width; ++i) out[i] = x[i] * x[i];
  const float squares = joined(out, width, 0, [](float a, float b) { return a + b; });
  const float factor = 1 / std::sqrt(squares / float(width) + epsilon);
  for (int64_t i = 0; i < width; ++i) out[i] = x[i] * factor * scale[i];
}

template <class Body>
void for_each_row(const Tensor& rows, const Body& body) {
  const int64_t count = rows.numel() / rows.sizes.back(), work = kWork * rows.numel();
  const int64_t tasks = host().threads_for(work);
  host().share(tasks, work, [&](int64_t task) {
    for (int64_t row = count * task / tasks; row < count * (task + 1) / tasks; ++row) body(row);
  });
}

}  // namespace

void add_and_norm(const AddAndNorm& given) {
  const Tensor x = widened(given.x), addend = widened(given.addend);
  const Tensor totals = room_for(given.total), normed = room_for(given.normed);
  const int64_t width = x.sizes.back();
  for_each_row(x, [&](int64_t row) {
    const float* own = x.data<float>() + row * width;
    float* total = totals.data<float>() + row * width;
    if (addend.data()) {
      norm(total, addend.data<float>() + row * width, given.addend_scale.data<float>(), width,
           given.epsilon);
      for (int64_t i = 0; i < width; ++i) total[i] += own[i];
    } else {
      std::copy_n(own, width, total);
    }
    norm(normed.data<float>() + row * width, total, given.scale.data<float>(), width,
         given.epsilon);
  });
  deliver(given.total, totals), deliver(given.normed, normed);
}

void rotate(const Tensor& out, const Tensor& heads, const Rotation& rotation, const Tensor& scale) {
  const Tensor x = widened(heads), turned = room_for(out);
  const Tensor cosines = widened(rotation.cosines), sines = widened(rotation.sines);
  const int64_t length = x.sizes[2], width = x.sizes[3], half = width / 2;
  for_each_row(x, [&](int64_t row) {
    const int64_t angles = (row / length / x.sizes[1] * length + row % length) * width;
    const float *cos = cosines.data<float>() + angles, *sin = sines.data<float>() + angles;
    float* own = turned.data<float>() + row * width;
    norm(own, x.data<float>() + row * width, scale.data<float>(), width, rotation.epsilon);
    for (int64_t i = 0; i < half; ++i) {
      const float first = own[i], second = own[half + i];
      own[i] = first * cos[i] - second * sin[i];
      own[half + i] = second * cos[half + i] + first * sin[half + i];
    }
  });
  deliver(out, turned);
}

}  // namespace executorch_aoti::ops
