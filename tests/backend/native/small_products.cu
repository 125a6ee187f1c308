// Every tiling of the kernel for small products against plain loops. A model runs only the tiling
// that measured fastest, so its tests cannot show that the others are right.
#include <cmath>
#include <cstdio>
#include <random>

#include "cuda/shims/small_product.cu"

using namespace executorch_aoti;
using namespace executorch_aoti::cuda;

struct Case {
  Shape image, weight, stride, padding, dilation;
  bool epilogue;
};

template <class T>
struct Array {
  explicit Array(const Shape& sizes) {
    static std::mt19937 random(0);
    const DType dtype = std::is_same_v<T, __half> ? DType::k_float16 : DType::k_bfloat16;
    tensor = make_tensor(sizes, contiguous_strides(sizes), dtype, Place::kCuda, [](size_t bytes) {
      void* data = nullptr;
      EXECUTORCH_AOTI_CUDA_CHECK(cudaMalloc(&data, bytes));
      return Memory(data, cudaFree);
    });
    values.resize(tensor.numel());
    for (T& value : values) value = T(std::normal_distribution<float>()(random));
    copy(tensor.data(), values.data());
  }

  void copy(void* to, const void* from) const {
    EXECUTORCH_AOTI_CUDA_CHECK(cudaMemcpy(to, from, tensor.nbytes(), cudaMemcpyDefault));
  }
  double operator[](int64_t i) const { return float(values[i]); }

  Tensor tensor;
  std::vector<T> values;
};

template <class T>
double expected_at(int64_t i, const Case& c, const Shape& out, const Array<T>& image,
                   const Array<T>& weight) {
  const int64_t column = i % out[3], x = i / out[3] % out[2], y = i / out[3] / out[2] % out[1];
  const int64_t batch = i / out[3] / out[2] / out[1], channels = c.image[3];
  double sum = 0;
  for (int64_t tap = 0; tap < c.weight[1] * c.weight[2]; ++tap) {
    const int64_t down = y * c.stride[0] - c.padding[0] + tap / c.weight[2] * c.dilation[0];
    const int64_t right = x * c.stride[1] - c.padding[1] + tap % c.weight[2] * c.dilation[1];
    if (down < 0 || down >= c.image[1] || right < 0 || right >= c.image[2]) continue;
    for (int64_t k = 0; k < channels; ++k) {
      sum += image[((batch * c.image[1] + down) * c.image[2] + right) * channels + k] *
             weight[(column * c.weight[1] * c.weight[2] + tap) * channels + k];
    }
  }
  return sum;
}

// Returns how many tilings were tried.
template <class T>
int check_case(const Case& c) {
  const Array<T> image(c.image), weight(c.weight), bias({c.weight[0]});
  const ops::Convolution conv{image.tensor,
                              weight.tensor,
                              nullptr,
                              nullptr,
                              c.stride,
                              c.padding,
                              c.dilation,
                              1,
                              c.epilogue ? ops::Activation::kRelu : ops::Activation::kNone};
  const Shape sizes = conv.output_sizes();
  const Array<T> residual(sizes);
  std::vector<double> expected;
  for (int64_t i = 0; i < residual.tensor.numel(); ++i) {
    const double sum = expected_at(i, c, sizes, image, weight);
    expected.push_back(c.epilogue ? std::max(0.0, sum + bias[i % sizes[3]] + residual[i]) : sum);
  }
  const auto product_into = [&](const Tensor& out) {
    const void* added = c.epilogue ? residual.tensor.data() : nullptr;
    return SmallProduct::of(out, conv, added ? bias.tensor.data() : nullptr, added).value();
  };
  const auto tilings = product_into(residual.tensor).tilings();
  for (const auto& tiling : tilings) {
    Array<T> out(sizes);
    product_into(out.tensor).run(tiling, nullptr);
    out.copy(out.values.data(), out.tensor.data());
    for (size_t i = 0; i < expected.size(); ++i) {
      AOTI_CHECK(std::abs(out[i] - expected[i]) <= 0.005 * (1 + std::abs(expected[i])), Internal,
                 to_string(c.image), " is wrong at ", i, " with the tiling ", tiling.row_tiles, ' ',
                 tiling.column_tiles, ' ', tiling.split);
    }
  }
  return static_cast<int>(tilings.size());
}

int main() {
  const Case cases[] = {
      {{1, 1, 1, 8}, {4, 1, 1, 8}, {1, 1}, {0, 0}, {1, 1}, false},
      {{1, 1, 1, 1544}, {100, 1, 1, 1544}, {1, 1}, {0, 0}, {1, 1}, true},
      {{37, 1, 1, 200}, {36, 1, 1, 200}, {1, 1}, {0, 0}, {1, 1}, false},
      {{1, 7, 7, 520}, {20, 3, 3, 520}, {1, 1}, {1, 1}, {1, 1}, true},
      {{2, 29, 23, 8}, {44, 7, 7, 8}, {2, 2}, {3, 3}, {1, 1}, true},
      {{3, 11, 17, 24}, {12, 2, 3, 24}, {3, 1}, {0, 4}, {2, 3}, false},
  };
  int tried = 0;
  for (const Case& each : cases)
    tried += check_case<__half>(each) + check_case<__nv_bfloat16>(each);
  std::printf("%d\n", tried);
}
