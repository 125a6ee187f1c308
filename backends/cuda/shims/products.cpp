// Matrix products on cuBLASLt, or on our kernel for small ones where that measures faster.
#include "cuda/shims/products.h"

#include <cublasLt.h>
#include <executorch_aoti/cuda_platform.h>

#include <algorithm>
#include <mutex>

#include "cuda/shims/declarations.h"
#include "cuda/shims/small_product.h"
#include "cuda/shims/streamed_products.h"
#include "cuda/shims/vendor.h"
#include "ops/aligned.h"
#include "ops/matrix.h"

#define AOTI_CUBLAS(name, ...) check(cublas().name(__VA_ARGS__), #name)

namespace executorch_aoti::cuda {
namespace {

using ops::Matrix;

constexpr uint64_t kMaxWorkspace = 32 << 20;
constexpr int kCandidates = 8;
constexpr int64_t kFewestStreamedWeights = 1 << 20;

struct Cublas {
  SharedLibrary library =
      open_vendor_library("cublasLt", CUBLAS_VER_MAJOR,
                          CUBLAS_VER_MAJOR == 12 ? "nvidia-cublas-cu12" : "nvidia-cublas");
  AOTI_VENDOR_FUNCTION(cublasLtCreate)
  AOTI_VENDOR_FUNCTION(cublasLtGetStatusString)
  AOTI_VENDOR_FUNCTION(cublasLtGetVersion)
  AOTI_VENDOR_FUNCTION(cublasLtMatmul)
  AOTI_VENDOR_FUNCTION(cublasLtMatmulAlgoGetHeuristic)
  AOTI_VENDOR_FUNCTION(cublasLtMatmulDescInit_internal)
  AOTI_VENDOR_FUNCTION(cublasLtMatmulDescSetAttribute)
  AOTI_VENDOR_FUNCTION(cublasLtMatmulPreferenceInit_internal)
  AOTI_VENDOR_FUNCTION(cublasLtMatmulPreferenceSetAttribute)
  AOTI_VENDOR_FUNCTION(cublasLtMatrixLayoutInit_internal)
  AOTI_VENDOR_FUNCTION(cublasLtMatrixLayoutSetAttribute)
};

const Cublas& cublas() {
  static const Cublas instance;
  return instance;
}

void check(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw CudaOutOfMemory();
  blame_a_full_gpu(call);
  AOTI_FAIL(Internal, call, " failed: ", cublas().cublasLtGetStatusString(status));
}

cudaDataType_t data_type(DType dtype) {
  constexpr std::pair<DType, cudaDataType_t> kTypes[] = {{DType::k_bfloat16, CUDA_R_16BF},
                                                         {DType::k_float16, CUDA_R_16F},
                                                         {DType::k_float32, CUDA_R_32F},
                                                         {DType::k_float64, CUDA_R_64F},
                                                         {DType::k_int8, CUDA_R_8I},
                                                         {DType::k_int32, CUDA_R_32I},
                                                         {DType::k_float8_e4m3fn, CUDA_R_8F_E4M3},
                                                         {DType::k_float8_e5m2, CUDA_R_8F_E5M2}};
  for (const auto& [ours, theirs] : kTypes) {
    if (ours == dtype) return theirs;
  }
  AOTI_FAIL(NotSupported, "no matrix product for ", name_of(dtype));
}

cublasLtHandle_t handle() {
  return handle_of_this_gpu<cublasLtHandle_t>(
      [](cublasLtHandle_t* created) { AOTI_CUBLAS(cublasLtCreate, created); });
}

// The largest power of two, up to `limit`, that divides the address.
uint32_t alignment_of(const void* data, uint32_t limit) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(data) | limit;
  return static_cast<uint32_t>(bits & (~bits + 1));
}

// cuBLASLt is column-major, so it computes the transposed product: b' a' = out'.
struct Product {
  Matrix out;
  Matrix a;
  Matrix b;
  const void* bias;    // One value for each column, or null.
  const void* addend;  // Laid out as `out` is, or null.
  double beta;
  double alpha;
  std::optional<SmallProduct> small = alpha == 1 && (!addend || beta == 1)
                                          ? SmallProduct::of(out, a, b, bias, addend)
                                          : std::nullopt;

  uint32_t alignment(const Matrix& matrix) const {
    const auto* start = matrix.tensor.data<char>();
    const auto* next = start + matrix.batch_stride() * size_of(matrix.tensor.dtype);
    const uint32_t own = std::min(alignment_of(start, 256), alignment_of(next, 256));
    return &matrix == &out ? std::min({own, alignment_of(bias, 256), alignment_of(addend, 256)})
                           : own;
  }

  // Unless the export chose TF32, float32 stays exact, as in eager PyTorch.
  cublasComputeType_t math() const {
    if (out.tensor.dtype == DType::k_float64) return CUBLAS_COMPUTE_64F;
    if (out.tensor.dtype == DType::k_int32) return CUBLAS_COMPUTE_32I;
    const bool rounds = a.tensor.dtype == DType::k_float32 && device().allows_tf32;
    return rounds ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  }

  DType factor_type() const {
    return is_half(out.tensor.dtype) ? DType::k_float32 : out.tensor.dtype;
  }

  Shape key() const {
    Shape key{math(), !bias, !addend, small.has_value(), out.batches()};
    for (const Matrix* m : {&out, &a, &b}) {
      key.insert(key.end(), {static_cast<int64_t>(m->tensor.dtype), m->rows(), m->columns(),
                             m->leading, m->transposed, m->batch_stride(), alignment(*m)});
    }
    return key;
  }
};

// The descriptors live in the plan itself, so there is nothing to free.
class Plan {
 public:
  static std::vector<Candidate<Product>> candidates(const Product& product) {
    const auto plan = std::make_shared<Plan>(product);
    std::vector<Candidate<Product>> found;
    for (const Algorithm& algorithm : plan->algorithms(product)) {
      const auto launch = [=](const Product& each, void* workspace) {
        plan->launch(algorithm, each, workspace);
      };
      found.push_back([=] { return Kernel<Product>{launch, algorithm.workspaceSize}; });
    }
    return found;
  }

  explicit Plan(const Product& product)
      : out_(layout(product.out)), a_(layout(product.a)), b_(layout(product.b)) {
    AOTI_CUBLAS(cublasLtMatmulDescInit_internal, &operation_, sizeof(operation_), product.math(),
                data_type(product.factor_type()));
    set(CUBLASLT_MATMUL_DESC_TRANSA, product.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, product.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (product.bias) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
    }
  }

 private:
  using Algorithm = cublasLtMatmulHeuristicResult_t;

  static cublasLtMatrixLayoutOpaque_t layout(const Matrix& m) {
    cublasLtMatrixLayoutOpaque_t layout;
    AOTI_CUBLAS(cublasLtMatrixLayoutInit_internal, &layout, sizeof(layout),
                data_type(m.tensor.dtype), m.transposed ? m.rows() : m.columns(),
                m.transposed ? m.columns() : m.rows(), m.leading);
    if (m.batches() > 1) {
      const auto count = static_cast<int32_t>(m.batches());
      const int64_t stride = m.batch_stride();
      AOTI_CUBLAS(cublasLtMatrixLayoutSetAttribute, &layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                  &count, sizeof(count));
      AOTI_CUBLAS(cublasLtMatrixLayoutSetAttribute, &layout,
                  CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof(stride));
    }
    return layout;
  }

  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) {
    AOTI_CUBLAS(cublasLtMatmulDescSetAttribute, &operation_, attribute, &value, sizeof(value));
  }

  std::vector<Algorithm> algorithms(const Product& product) {
    cublasLtMatmulPreferenceOpaque_t preference;
    AOTI_CUBLAS(cublasLtMatmulPreferenceInit_internal, &preference, sizeof(preference));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      AOTI_CUBLAS(cublasLtMatmulPreferenceSetAttribute, &preference, attribute, &value,
                  sizeof(value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspace);
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, product.alignment(product.b));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, product.alignment(product.a));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, product.alignment(product.out));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, product.alignment(product.out));
    int count = kCandidates;
    std::vector<Algorithm> found(count);
    AOTI_CUBLAS(cublasLtMatmulAlgoGetHeuristic, handle(), &operation_, &b_, &a_, &out_, &out_,
                &preference, count, found.data(), &count);
    found.resize(count);
    const auto failed = [](const auto& each) { return each.state != CUBLAS_STATUS_SUCCESS; };
    found.erase(std::remove_if(found.begin(), found.end(), failed), found.end());
    return found;
  }

  void launch(const Algorithm& algorithm, const Product& product, void* workspace) {
    if (product.bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
    alignas(double) char alpha[sizeof(double)], beta[sizeof(double)];
    ops::store(alpha, product.factor_type(), product.alpha);
    ops::store(beta, product.factor_type(), product.beta);
    void* out = product.out.tensor.data();
    AOTI_CUBLAS(cublasLtMatmul, handle(), &operation_, alpha, product.b.tensor.data(), &b_,
                product.a.tensor.data(), &a_, beta, product.addend ? product.addend : out, &out_,
                out, &out_, &algorithm.algo, workspace, algorithm.workspaceSize,
                static_cast<cudaStream_t>(device().stream()));
  }

  cublasLtMatmulDescOpaque_t operation_;
  cublasLtMatrixLayoutOpaque_t out_, a_, b_;
};

Kernel<Product> choose_for(const Product& product) {
  const Family<Product> theirs = [&] { return Plan::candidates(product); };
  Shape key = product.key();
  key.push_back(static_cast<int64_t>(cublas().cublasLtGetVersion()));
  if (auto kernel = choose(product, key, with_small_products(product, {theirs}))) return *kernel;
  AOTI_FAIL(NotSupported, "cuBLASLt has no kernel for ", to_string(product.a.tensor.sizes),
            " times ", to_string(product.b.tensor.sizes), " of ", name_of(product.a.tensor.dtype));
}

const void* as_bias(const Tensor* addend, const Tensor& out, double beta) {
  if (!addend || beta != 1 || out.dim() != 2 || addend->dtype != out.dtype) return nullptr;
  const Tensor wide = addend->expand(out.sizes);
  const bool is_row = (wide.strides[0] == 0 || out.sizes[0] == 1) && wide.strides[1] == 1;
  return is_row && out.sizes[1] > 1 && out.dtype != DType::k_float64 ? wide.data() : nullptr;
}

// Timing would find such weights in the cache, where a whole model's are not.
bool is_streamed(const Product& p) {
  const Tensor &out = p.out.tensor, &x = p.a.tensor, &b = p.b.tensor;
  const int64_t depth = p.a.columns();
  const bool fits = is_half(out.dtype) && out.dim() == 2 && !p.addend && p.alpha == 1 &&
                    b.numel() >= kFewestStreamedWeights && depth % 8 == 0 && depth <= INT32_MAX &&
                    p.b.transposed && p.b.leading == depth && out.is_contiguous() &&
                    x.is_contiguous() && is_aligned(x.data(), 16) && is_aligned(b.data(), 16);
  return fits &&
         multiply_as_streamed(out, x, ops::QuantizedWeights::plain(b.transpose(0, 1)), p.bias);
}

// Timing overwrites the output, so an addend that is the output itself is copied too.
Tensor laid_out_as(const Tensor& out, const Tensor& addend) {
  if (addend.data() != out.data() && addend.is_laid_out_as(out)) return addend;
  const Tensor copy = device().empty(out.sizes, out.strides, out.dtype);
  device().copy(copy, addend);
  return copy;
}

}  // namespace

void multiply(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor* addend,
              double beta, double alpha) {
  if (out.numel() == 0) return;
  if (!Matrix::row_major(out)) {
    const Tensor dense = device().empty(out.sizes, out.dtype);
    multiply(dense, a, b, addend, beta, alpha);
    return device().copy(out, dense);
  }
  if (a.sizes.back() == 0) {
    // An empty sum is the same as a sum of one zero, which cuBLASLt takes.
    const auto zeros = [](Shape sizes, size_t from_end) {
      sizes[sizes.size() - from_end] = 1;
      const Tensor tensor = device().empty(sizes, DType::k_float64);
      device().fill_zero(tensor.data(), tensor.nbytes());
      return tensor;
    };
    return multiply(out, device().dense(zeros(a.sizes, 1), out.dtype),
                    device().dense(zeros(b.sizes, 2), out.dtype), addend, beta, alpha);
  }
  const void* bias = as_bias(addend, out, beta);
  const Tensor start = addend && !bias ? laid_out_as(out, *addend) : Tensor{};
  const Product product{*Matrix::row_major(out),
                        Matrix::of(device(), a),
                        Matrix::of(device(), b),
                        bias,
                        start.data(),
                        start.data() ? beta : 0,
                        alpha};
  if (is_streamed(product)) return;

  static std::mutex mutex;
  static auto& kernels = *new ChosenKernels<Product>;
  const std::lock_guard lock(mutex);
  kernels.get(product.key(), [&] { return choose_for(product); }).run(product);
}

void require_cublas() { cublas(); }

}  // namespace executorch_aoti::cuda

using executorch_aoti::cuda::multiply;
#define AOTI_ON_DEVICE(name) aoti_torch_cuda_##name
#include "ops/product_shims.h"

AOTITorchError aoti_torch_cuda_narrow_product(AtenTensorHandle x, AtenTensorHandle weight,
                                              AtenTensorHandle* result) {
  return shim([&] {
    const Tensor a = aligned(tensor_of(x)), b = aligned(tensor_of(weight));
    Tensor out = device().empty({a.sizes[0], b.sizes[0]},
                                a.dtype == DType::k_int8 ? DType::k_int32 : DType::k_float32);
    multiply(out, a, b.transpose(0, 1), nullptr, 0, 1);
    *result = new_handle(std::move(out));
  });
}

AOTITorchError aoti_torch_cuda_wide_product(AtenTensorHandle first, AtenTensorHandle second,
                                            AtenTensorHandle* result) {
  return shim([&] {
    const Tensor &a = tensor_of(first), &b = tensor_of(second);
    Tensor out = device().empty({a.sizes[0], a.sizes[1], b.sizes[2]}, DType::k_float32);
    multiply(out, a, b, nullptr, 0, 1);
    *result = new_handle(std::move(out));
  });
}
