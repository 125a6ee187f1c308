// index, index_put and scatter. Our exporter checks each index before it gets here. One that is out
// of range all the same, in a stock program, is skipped.
#pragma once

#include <algorithm>
#include <cstring>

#include "common/device.h"
#include "common/elements.h"

namespace executorch_aoti::ops {

enum class Combine { kAssign, kSum, kProduct, kMax, kMin };

template <class T>
AOTI_ANYWHERE T combined(Combine how, T old, T value) {
  if (how == Combine::kSum) return old + value;
  if (how == Combine::kProduct) return old * value;
  if (value != value) return value;
  return (how == Combine::kMax ? value > old : value < old) ? value : old;
}

AOTI_ANYWHERE inline void combine_plainly(Combine how, void* to, const void* from, DType dtype) {
  if (is_floating(dtype)) {
    store(to, dtype, combined(how, load<double>(to, dtype), load<double>(from, dtype)));
  } else {
    store(to, dtype, combined(how, load<int64_t>(to, dtype), load<int64_t>(from, dtype)));
  }
}

// Safe when several GPU threads have the same target.
AOTI_ANYWHERE inline void combine(Combine how, char* to, const char* from, DType dtype) {
  if (how == Combine::kAssign) return move_element(to, from, static_cast<int>(size_of(dtype)));
#ifdef __CUDA_ARCH__
  // Swaps the whole aligned word, so one loop serves every width.
  const size_t within = reinterpret_cast<uintptr_t>(to) % 8;
  auto* word = reinterpret_cast<unsigned long long*>(to - within);
  for (unsigned long long seen = *word, expected = ~seen; seen != expected;) {
    expected = seen;
    unsigned long long updated = seen;
    combine_plainly(how, reinterpret_cast<char*>(&updated) + within, from, dtype);
    seen = atomicCAS(word, expected, updated);
  }
#else
  combine_plainly(how, to, from, dtype);
#endif
}

constexpr int kMaxIndices = 6;

// For each element of a result, the element of `self` that the index tensors pick.
struct Picker {
  struct Index {
    Strided values;
    int64_t size;
    int64_t step;
  };

  // `values` must already be broadcast to the result's shape.
  void add(const Tensor& values, const Tensor& self, int64_t dimension) {
    AOTI_CHECK(count < kMaxIndices, NotSupported, "over ", kMaxIndices, " index tensors");
    indices[count++] = {Strided(values), self.sizes[dimension],
                        self.strides[dimension] * static_cast<int64_t>(size_of(self.dtype))};
  }

  AOTI_ANYWHERE char* at(int64_t i) const {
    char* address = base.at(i);
    for (int k = 0; k < count; ++k) {
      const Index& index = indices[k];
      int64_t position = load<int64_t>(index.values.at(i), index.values.dtype);
      if (position < 0) position += index.size;
      if (position < 0 || position >= index.size) return nullptr;
      address += position * index.step;
    }
    return address;
  }

  Strided base;
  Index indices[kMaxIndices];
  int count = 0;
};

struct GatherElement {
  Picker from;
  Strided to;

  AOTI_ANYWHERE void operator()(int64_t i) const {
    if (const char* source = from.at(i)) {
      move_element(to.at(i), source, static_cast<int>(size_of(to.dtype)));
    }
  }
};

struct ScatterElement {
  Picker to;
  Strided from;
  Combine how;

  AOTI_ANYWHERE void operator()(int64_t i) const {
    if (char* target = to.at(i)) combine(how, target, from.at(i), from.dtype);
  }
};

// NumPy's advanced indexing. A null index keeps its dimension whole.
struct Selection {
  Selection(const Tensor& self, const std::vector<const Tensor*>& indices) {
    Shape shared;
    std::vector<int64_t> indexed;
    Shape strides;
    for (int64_t d = 0; d < self.dim(); ++d) {
      if (d >= static_cast<int64_t>(indices.size()) || !indices[d]) {
        sizes.push_back(self.sizes[d]);
        strides.push_back(self.strides[d]);
        continue;
      }
      indexed.push_back(d);
      const Shape& own = indices[d]->sizes;
      if (own.size() > shared.size()) shared.insert(shared.begin(), own.size() - shared.size(), 1);
      for (size_t k = 1; k <= own.size(); ++k) {
        if (own[own.size() - k] != 1) shared[shared.size() - k] = own[own.size() - k];
      }
    }
    const bool adjacent = !indexed.empty() && indexed.back() - indexed.front() + 1 ==
                                                  static_cast<int64_t>(indexed.size());
    const int64_t position = adjacent ? indexed.front() : 0;
    const size_t trailing = sizes.size() - position;
    sizes.insert(sizes.begin() + position, shared.begin(), shared.end());
    strides.insert(strides.begin() + position, shared.size(), 0);
    picker.base = Strided(self.view(sizes, strides));
    for (int64_t d : indexed) {
      Tensor values = *indices[d];
      values.sizes.insert(values.sizes.end(), trailing, 1);
      values.strides.insert(values.strides.end(), trailing, 0);
      picker.add(values.expand(sizes), self, d);
    }
  }

  Shape sizes;
  Picker picker;
};

template <class Loop>
Tensor index(Loop loop, Device& device, const Tensor& self,
             const std::vector<const Tensor*>& indices) {
  const Selection selection(self, indices);
  Tensor result = device.empty(selection.sizes, self.dtype);
  device.fill_zero(result.data(), result.nbytes());
  loop(result.numel(), GatherElement{selection.picker, Strided(result)});
  return result;
}

template <class Loop>
void index_put(Loop loop, const Tensor& self, const std::vector<const Tensor*>& indices,
               Tensor values, bool accumulate) {
  const Selection selection(self, indices);
  while (values.sizes.size() > selection.sizes.size() && values.sizes[0] == 1) {
    values = values.select(0, 0);
  }
  values = values.expand(selection.sizes);
  loop(values.numel(), ScatterElement{selection.picker, Strided(values),
                                      accumulate ? Combine::kSum : Combine::kAssign});
}

// `source` has at least the shape of `positions`, or no dimensions.
template <class Loop>
void scatter(Loop loop, Tensor self, int64_t dimension, Tensor positions, const Tensor& source,
             Combine how) {
  if (self.dim() == 0) self = self.view({1}, {1});
  if (positions.dim() == 0) positions = positions.view({1}, {1});
  if (dimension < 0) dimension += self.dim();
  Tensor base = self.view(positions.sizes, self.strides);
  base.strides[dimension] = 0;
  Picker picker;
  picker.base = Strided(base);
  picker.add(positions, self, dimension);
  const Tensor values =
      source.dim() ? source.view(positions.sizes, source.strides) : source.expand(positions.sizes);
  loop(positions.numel(), ScatterElement{picker, Strided(values), how});
}

struct FillElement {
  Strided to;
  double value;

  AOTI_ANYWHERE void operator()(int64_t i) const { store(to.at(i), to.dtype, value); }
};

template <class Loop>
Tensor filled(Loop loop, Device& device, const Shape& sizes, DType dtype, double value) {
  Tensor result = device.empty(sizes, dtype);
  loop(result.numel(), FillElement{Strided(result), value});
  return result;
}

struct DivideElement {
  Strided sums;
  const int64_t* counts;

  AOTI_ANYWHERE void operator()(int64_t i) const {
    const int64_t count = counts[i];
    if (count <= 1) return;
    if (is_floating(sums.dtype)) {
      store(sums.at(i), sums.dtype, load<double>(sums.at(i), sums.dtype) / count);
    } else {
      const auto sum = load<int64_t>(sums.at(i), sums.dtype);
      store(sums.at(i), sums.dtype, sum / count - (sum % count < 0));
    }
  }
};

template <class Loop>
void scatter_reduce(Loop loop, Device& device, const Tensor& self, int64_t dimension,
                    const Tensor& positions, const Tensor& source, const std::string& reduce,
                    bool include_self) {
  const bool mean = reduce == "mean";
  const Combine how = mean || reduce == "sum" ? Combine::kSum
                      : reduce == "prod"      ? Combine::kProduct
                      : reduce == "amax"      ? Combine::kMax
                                              : Combine::kMin;
  AOTI_CHECK(how != Combine::kMin || reduce == "amin", NotSupported, "scatter_reduce: ", reduce);
  require_arithmetic(self.dtype);
  if (!include_self) {
    // For a maximum or minimum, any of the scattered values is a neutral start.
    const bool extreme = how == Combine::kMax || how == Combine::kMin;
    const Tensor start =
        extreme ? source : filled(loop, device, {}, self.dtype, how == Combine::kProduct);
    scatter(loop, self, dimension, positions, start, Combine::kAssign);
  }
  scatter(loop, self, dimension, positions, source, how);
  if (!mean) return;
  const Tensor counts = filled(loop, device, self.sizes, DType::k_int64, include_self);
  scatter(loop, counts, dimension, positions, filled(loop, device, {}, DType::k_int64, 1),
          Combine::kSum);
  loop(self.numel(), DivideElement{Strided(self), counts.data<int64_t>()});
}

}  // namespace executorch_aoti::ops
