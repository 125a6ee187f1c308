// What detection models do with boxes, each given as x1, y1, x2, y2.
#pragma once

#include <cmath>

#include "common/device.h"
#include "common/elements.h"

namespace executorch_aoti::ops {

constexpr int64_t kBoxesPerWord = 64;

// One word of one box's row: a bit for each later box that it overlaps too much.
template <class T>
struct FindOverlaps {
  const T* boxes;
  uint64_t* overlaps;
  int64_t count;
  int64_t words;
  double threshold;

  AOTI_ANYWHERE static T area(const T* box) { return (box[2] - box[0]) * (box[3] - box[1]); }

  AOTI_ANYWHERE static T shared_side(const T* a, const T* b) {
    const T side = (a[2] < b[2] ? a[2] : b[2]) - (a[0] > b[0] ? a[0] : b[0]);
    return side > 0 ? side : 0;
  }

  AOTI_ANYWHERE void operator()(int64_t i) const {
    const T* box = boxes + i / words * 4;
    uint64_t bits = 0;
    for (int64_t bit = 0, k = i % words * kBoxesPerWord; bit < kBoxesPerWord && k < count;
         ++bit, ++k) {
      if (k <= i / words) continue;
      const T* other = boxes + k * 4;
      const T shared = shared_side(box, other) * shared_side(box + 1, other + 1);
      if (shared / (area(box) + area(other) - shared) > threshold) bits |= uint64_t{1} << bit;
    }
    overlaps[i] = bits;
  }
};

struct SweepBoxes {
  const uint64_t* overlaps;
  uint64_t* removed;
  bool* kept;
  int64_t count;
  int64_t words;

  AOTI_ANYWHERE void operator()(int64_t) const {
    for (int64_t k = 0; k < count; ++k) {
      kept[k] = !(removed[k / kBoxesPerWord] >> k % kBoxesPerWord & 1);
      for (int64_t w = k / kBoxesPerWord; kept[k] && w < words; ++w) {
        removed[w] |= overlaps[k * words + w];
      }
    }
  }
};

// For boxes sorted best first, whether each survives: no survivor before it overlaps it too much.
template <class Loop>
Tensor surviving_boxes(Loop loop, Device& device, const Tensor& given, double threshold) {
  const bool is_wide = given.dtype == DType::k_float64;
  const Tensor boxes = device.dense(given, is_wide ? given.dtype : DType::k_float32);
  const int64_t count = boxes.sizes[0];
  const int64_t words = (count + kBoxesPerWord - 1) / kBoxesPerWord;
  const Tensor overlaps = device.empty({count, words}, DType::k_uint64);
  const Tensor removed = device.empty({words}, DType::k_uint64);
  Tensor kept = device.empty({count}, DType::k_bool);
  auto* bits = overlaps.data<uint64_t>();
  if (is_wide) {
    loop(count * words, FindOverlaps<double>{boxes.data<double>(), bits, count, words, threshold});
  } else {
    loop(count * words, FindOverlaps<float>{boxes.data<float>(), bits, count, words, threshold});
  }
  device.fill_zero(removed.data(), removed.nbytes());
  loop(1, SweepBoxes{bits, removed.data<uint64_t>(), kept.data<bool>(), count, words});
  return kept;
}

struct RegionGrid {
  double scale;
  int64_t rows;
  int64_t columns;
  int64_t samples;  // Along each side of a cell. Without any, one for each pixel that it spans.
  bool aligned;
};

template <class T>
struct AlignElement {
  const T* images;
  const T* regions;  // An image's number, which the exporter has checked, and a box.
  T* cells;
  int64_t channels;
  int64_t height;
  int64_t width;
  RegionGrid grid;

  // One side of a cell.
  struct Span {
    T start;
    T step;
    int64_t samples;
  };

  AOTI_ANYWHERE Span span(const T* ends, int64_t cell, int64_t parts) const {
    constexpr T kMostSamples = 4096;  // A box far larger than any image must not run for ever.
    const T shift = grid.aligned ? 0.5 : 0;
    const T start = ends[0] * T(grid.scale) - shift;
    const T side = ends[2] * T(grid.scale) - shift - start;
    const T size = (grid.aligned || side > 1 ? side : 1) / parts;
    const T pixels = size > kMostSamples ? kMostSamples : size > 0 ? ceil(size) : 0;
    const int64_t samples = grid.samples > 0 ? grid.samples : static_cast<int64_t>(pixels);
    return {start + cell * size, size / samples, samples};
  }

  AOTI_ANYWHERE T sample(const T* image, T y, T x) const {
    if (!(y >= -1 && y <= height && x >= -1 && x <= width)) return 0;
    y = y < 0 ? 0 : y > height - 1 ? height - 1 : y;
    x = x < 0 ? 0 : x > width - 1 ? width - 1 : x;
    const auto row = static_cast<int64_t>(y), column = static_cast<int64_t>(x);
    const T* top = image + row * width + column;
    const T* bottom = top + (row + 1 < height ? width : 0);
    const int next = column + 1 < width;
    const T down = y - row, right = x - column;
    return (1 - down) * ((1 - right) * top[0] + right * top[next]) +
           down * ((1 - right) * bottom[0] + right * bottom[next]);
  }

  AOTI_ANYWHERE void operator()(int64_t i) const {
    const int64_t plane = i / (grid.rows * grid.columns);
    const T* region = regions + plane / channels * 5;
    const T* image =
        images + (static_cast<int64_t>(region[0]) * channels + plane % channels) * height * width;
    const Span x = span(region + 1, i % grid.columns, grid.columns);
    const Span y = span(region + 2, i / grid.columns % grid.rows, grid.rows);
    T sum = 0;
    for (int64_t j = 0; j < y.samples; ++j) {
      for (int64_t k = 0; k < x.samples; ++k) {
        sum += sample(image, y.start + (j + T(0.5)) * y.step, x.start + (k + T(0.5)) * x.step);
      }
    }
    cells[i] = x.samples && y.samples ? sum / (x.samples * y.samples) : 0;
  }
};

template <class T, class Loop>
void align_regions_in(Loop loop, const Tensor& cells, const Tensor& images, const Tensor& regions,
                      const RegionGrid& grid) {
  loop(cells.numel(), AlignElement<T>{images.data<T>(), regions.data<T>(), cells.data<T>(),
                                      images.sizes[1], images.sizes[2], images.sizes[3], grid});
}

// Each region of its image as a grid of cells, each the mean of bilinear samples.
template <class Loop>
Tensor align_regions(Loop loop, Device& device, const Tensor& images, const Tensor& regions,
                     const RegionGrid& grid) {
  const bool is_wide = images.dtype == DType::k_float64;
  const DType dtype = is_wide ? images.dtype : DType::k_float32;
  const Tensor cells =
      device.empty({regions.sizes[0], images.sizes[1], grid.rows, grid.columns}, dtype);
  AOTI_CHECK(cells.numel() == 0 || images.numel() > 0, InvalidArgument,
             "roi_align has regions, but its images are empty. Check the inputs' sizes");
  const auto align = is_wide ? align_regions_in<double, Loop> : align_regions_in<float, Loop>;
  align(loop, cells, device.dense(images, dtype), device.dense(regions, dtype), grid);
  return device.dense(cells, images.dtype);
}

}  // namespace executorch_aoti::ops
