#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/dtype.h"

namespace executorch_aoti {

using Shape = std::vector<int64_t>;
using Memory = std::shared_ptr<void>;

// The codes are torch's and ExecuTorch's.
enum class Place : int32_t { kHost = 0, kCuda = 1 };

// A strided view of memory. Copies share the memory.
struct Tensor {
  Memory storage;
  size_t storage_bytes = 0;
  int64_t offset = 0;  // In elements, as the strides are.
  Shape sizes;
  Shape strides;
  DType dtype = DType::k_float32;
  Place place = Place::kHost;

  // A view of memory that someone else keeps alive.
  static Tensor borrow(void* data, Shape sizes, Shape strides, DType dtype, Place place);

  template <class T = void>
  T* data() const {
    return reinterpret_cast<T*>(static_cast<char*>(storage.get()) +
                                offset * static_cast<int64_t>(size_of(dtype)));
  }
  int64_t dim() const { return static_cast<int64_t>(sizes.size()); }
  int64_t numel() const;
  size_t nbytes() const { return static_cast<size_t>(numel()) * size_of(dtype); }

  // Strides of dimensions of size one never matter.
  bool has_strides(const Shape& other) const;
  bool is_contiguous() const;
  bool is_laid_out_as(const Tensor& other) const {
    return dtype == other.dtype && sizes == other.sizes && has_strides(other.strides);
  }

  // Whether the elements fill their span, in any order of dimensions.
  bool is_dense() const;

  Tensor view(Shape new_sizes, Shape new_strides, int64_t extra_offset = 0) const;
  Tensor expand(const Shape& new_sizes) const;
  Tensor select(int64_t dimension, int64_t index) const;
  Tensor transpose(int64_t first, int64_t second) const;
};

Shape contiguous_strides(const Shape& sizes);

// Dense strides for dimensions laid out in `order`, outermost first.
Shape strides_in_order(const Shape& sizes, const std::vector<uint8_t>& order);

// Bytes from a view's first element to the end of its last. Fails on negatives and overflow.
size_t span_bytes(const Shape& sizes, const Shape& strides, DType dtype, int64_t offset = 0);

Memory allocate_host(size_t bytes);

// An uninitialised tensor in the memory that `allocate(bytes)` gives.
template <class Allocate>
Tensor make_tensor(Shape sizes, Shape strides, DType dtype, Place place, Allocate&& allocate) {
  const size_t bytes = span_bytes(sizes, strides, dtype);
  return {allocate(bytes), bytes, 0, std::move(sizes), std::move(strides), dtype, place};
}

Tensor host_tensor(const Shape& sizes, DType dtype);

// Between host tensors of any layouts. `from` is broadcast, and converted if the types differ.
void copy_on_host(const Tensor& to, const Tensor& from);

std::string to_string(const Shape& shape);

inline bool is_aligned(const void* data, size_t bytes) {
  return reinterpret_cast<uintptr_t>(data) % bytes == 0;
}

constexpr size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

}  // namespace executorch_aoti
