#include "common/tensor.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "common/copy.h"
#include "common/failure.h"

namespace executorch_aoti {
namespace {

// Far above any memory, and low enough that a sum of two sizes cannot overflow.
constexpr int64_t kMaxExtent = int64_t{1} << 56;

int64_t checked_product(int64_t a, int64_t b) {
  AOTI_CHECK(a >= 0 && b >= 0 && (b == 0 || a <= kMaxExtent / b), InvalidArgument,
             "a tensor has a negative or impossibly large size or stride");
  return a * b;
}

}  // namespace

Tensor Tensor::borrow(void* data, Shape sizes, Shape strides, DType dtype, Place place) {
  return make_tensor(std::move(sizes), std::move(strides), dtype, place,
                     [&](size_t) { return Memory(Memory(), data); });
}

int64_t Tensor::numel() const {
  int64_t count = 1;
  for (int64_t size : sizes) count *= size;
  return count;
}

bool Tensor::has_strides(const Shape& other) const {
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] != 1 && strides[d] != other[d]) return false;
  }
  return true;
}

bool Tensor::is_contiguous() const { return has_strides(contiguous_strides(sizes)); }

bool Tensor::is_dense() const { return span_bytes(sizes, strides, dtype) == nbytes(); }

Tensor Tensor::view(Shape new_sizes, Shape new_strides, int64_t extra_offset) const {
  return {
      storage, storage_bytes, offset + extra_offset, std::move(new_sizes), std::move(new_strides),
      dtype,   place};
}

Tensor Tensor::expand(const Shape& new_sizes) const {
  Shape new_strides(new_sizes.size(), 0);
  bool fits = sizes.size() <= new_sizes.size();
  for (size_t d = 0; fits && d < sizes.size(); ++d) {
    const size_t target = d + new_sizes.size() - sizes.size();
    fits = sizes[d] == 1 || sizes[d] == new_sizes[target];
    if (sizes[d] != 1) new_strides[target] = strides[d];
  }
  AOTI_CHECK(fits, InvalidArgument, "cannot broadcast ", to_string(sizes), " to ",
             to_string(new_sizes));
  return view(new_sizes, std::move(new_strides));
}

Tensor Tensor::select(int64_t dimension, int64_t index) const {
  Tensor result = view(sizes, strides, index * strides[dimension]);
  result.sizes.erase(result.sizes.begin() + dimension);
  result.strides.erase(result.strides.begin() + dimension);
  return result;
}

Tensor Tensor::transpose(int64_t first, int64_t second) const {
  Tensor result = *this;
  std::swap(result.sizes[first], result.sizes[second]);
  std::swap(result.strides[first], result.strides[second]);
  return result;
}

Shape contiguous_strides(const Shape& sizes) {
  Shape strides(sizes.size());
  int64_t stride = 1;
  for (size_t d = sizes.size(); d-- > 0;) {
    strides[d] = stride;
    stride = checked_product(stride, std::max<int64_t>(sizes[d], 1));
  }
  return strides;
}

Shape strides_in_order(const Shape& sizes, const std::vector<uint8_t>& order) {
  if (order.size() != sizes.size()) return contiguous_strides(sizes);
  Shape strides(sizes.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides.at(order[i]) = stride;
    stride = checked_product(stride, std::max<int64_t>(sizes[order[i]], 1));
  }
  return strides;
}

size_t span_bytes(const Shape& sizes, const Shape& strides, DType dtype, int64_t offset) {
  AOTI_CHECK(size_of(dtype) != 0, NotSupported, name_of(dtype), " is not supported");
  int64_t count = 1;
  for (int64_t size : sizes) count = checked_product(count, size);
  if (count == 0) return 0;
  int64_t extent = checked_product(offset, 1) + 1;
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] > 1)
      extent = checked_product(extent + checked_product(sizes[d] - 1, strides[d]), 1);
  }
  return static_cast<size_t>(checked_product(extent, static_cast<int64_t>(size_of(dtype))));
}

Memory allocate_host(size_t bytes) {
  // Inductor's vectorised loops assume 64-byte alignment.
  static constexpr std::align_val_t kAlignment{64};
  void* data = ::operator new(bytes, kAlignment, std::nothrow);
  AOTI_CHECK(data, MemoryAllocationFailed, "out of host memory: could not allocate ", bytes,
             " bytes. Use smaller inputs, or free memory and call again");
  return Memory(data, [](void* block) { ::operator delete(block, kAlignment); });
}

Tensor host_tensor(const Shape& sizes, DType dtype) {
  return make_tensor(sizes, contiguous_strides(sizes), dtype, Place::kHost, allocate_host);
}

namespace {

template <class To, class From>
void convert_row(void* to, const void* from, int64_t bytes) {
  for (size_t i = 0; i < bytes / sizeof(To); ++i) {
    ops::write(static_cast<To*>(to) + i, To(ops::read<From>(static_cast<const From*>(from) + i)));
  }
}

// Takes the bytes of the new row. Null for the rarer pairs of types.
auto row_copier(DType to, DType from) -> void (*)(void*, const void*, int64_t) {
  if (to == from) return [](void* a, const void* b, int64_t bytes) { std::memmove(a, b, bytes); };
  if (to == DType::k_float32 && from == DType::k_bfloat16) return convert_row<float, c10::BFloat16>;
  if (to == DType::k_float32 && from == DType::k_float16) return convert_row<float, c10::Half>;
  return nullptr;
}

}  // namespace

void copy_on_host(const Tensor& to, const Tensor& from) {
  if (to.numel() == 0) return;
  if (ops::is_byte_copy(to, from)) return void(std::memmove(to.data(), from.data(), to.nbytes()));
  const Tensor source = from.expand(to.sizes);
  const auto copy_row = row_copier(to.dtype, from.dtype);
  const int64_t last = to.dim() - 1;
  if (!copy_row || last < 0 || to.strides[last] != 1 || source.strides[last] != 1) {
    return ops::copy_elements(ops::HostLoop{}, to, source);
  }
  // Finding an element's place takes divisions, so only each row's is found.
  const ops::Strided starts(to.select(last, 0)), sources(source.select(last, 0));
  const int64_t length = to.sizes[last], rows = to.numel() / length;
  const int64_t bytes = length * static_cast<int64_t>(size_of(to.dtype));
  for (int64_t row = 0; row < rows; ++row) copy_row(starts.at(row), sources.at(row), bytes);
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (size_t d = 0; d < shape.size(); ++d) text += (d ? ", " : "") + std::to_string(shape[d]);
  return text + "]";
}

}  // namespace executorch_aoti
