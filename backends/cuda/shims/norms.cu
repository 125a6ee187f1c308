// A block has a row, and each thread keeps eight of its values in registers: memory is read once.
#include "cuda/kernels/eights.cuh"
#include "ops/norms.h"

namespace executorch_aoti::cuda {
namespace {

constexpr int kMostWarps = 32;

template <class T>
struct Norms {
  const T *x, *addend;
  const float *addend_scale, *scale;
  T *total, *normed;
  int width;
  float epsilon;
};

template <class T>
__global__ void __launch_bounds__(32 * kMostWarps) add_and_norm(const Norms<T> p) {
  __shared__ float by_warp[2][kMostWarps];
  const int column = 8 * threadIdx.x, lane = threadIdx.x % 32;
  const int64_t at = int64_t{blockIdx.x} * p.width + column;
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    prefetch_to_l2(p.scale, p.width * sizeof(float));
    if (p.addend_scale) prefetch_to_l2(p.addend_scale, p.width * sizeof(float));
  }
  await_earlier_kernels();

  const bool exists = column < p.width;
  Eight total = load_eight(p.x + at, exists);
  Eight addend = load_eight(p.addend + at, exists && p.addend);
  const Eight addend_scale = load_eight(p.addend_scale + column, exists && p.addend_scale);
  const Eight scale = load_eight(p.scale + column, exists);
  const auto normed = [&](const Eight& x, const Eight& by, float* room) {
    const float own = summed_over(32, sum_of_squares(x));
    if (lane == 0) room[threadIdx.x / 32] = own;
    __syncthreads();
    const float squares = summed_over(32, lane < blockDim.x / 32 ? room[lane] : 0);
    return converted<T>(scaled(x, by, rsqrtf(squares / p.width + p.epsilon)));
  };
  if (p.addend_scale) addend = converted<float>(normed(addend, addend_scale, by_warp[0]));
#pragma unroll
  for (int i = 0; i < 8; ++i) total.values[i] += addend.values[i];
  const Packet<T, 8> kept = converted<T>(total),
                     result = normed(converted<float>(kept), scale, by_warp[1]);
  if (!exists) return;
  *reinterpret_cast<Packet<T, 8>*>(p.total + at) = kept;
  *reinterpret_cast<Packet<T, 8>*>(p.normed + at) = result;
}

template <class T>
void add_and_norm_as(const ops::AddAndNorm& a) {
  const auto width = static_cast<int>(a.x.sizes.back());
  AOTI_CHECK(width % 8 == 0 && width <= 8 * 32 * kMostWarps, InvalidProgram,
             "no norm kernel for rows of ", width, ". Export the program again");
  launch(add_and_norm<T>, dim3(a.x.numel() / width), int(round_up(width / 8, 32)),
         device().stream(),
         Norms<T>{a.x.data<T>(), a.addend.data<T>(), a.addend_scale.data<float>(),
                  a.scale.data<float>(), a.total.data<T>(), a.normed.data<T>(), width, a.epsilon});
}

}  // namespace
}  // namespace executorch_aoti::cuda

void executorch_aoti::ops::add_and_norm(const AddAndNorm& given) {
  (given.x.dtype == DType::k_bfloat16  ? cuda::add_and_norm_as<__nv_bfloat16>
   : given.x.dtype == DType::k_float16 ? cuda::add_and_norm_as<__half>
                                       : cuda::add_and_norm_as<float>)(given);
}
