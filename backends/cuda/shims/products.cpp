// Matrix products on cuBLASLt, or on our kernel for small ones where that measures faster.
#include <cublasLt.h>
#include <executorch_aoti/cuda_platform.h>

#include <algorithm>
#include <mutex>
#include <variant>

#include "cuda/shims/declarations.h"
#include "cuda/shims/small_product.h"
#include "cuda/shims/vendor.h"
#include "ops/matrix.h"

#define AOTI_CUBLAS(name, ...) check(cublas().name(__VA_ARGS__), #name)

namespace executorch_aoti::cuda {
namespace {

using ops::Matrix;

constexpr uint64_t kMaxWorkspace = 32 << 20;
constexpr int kCandidates = 8;

struct Cublas {
  SharedLibrary library =
      open_vendor_library("cublasLt", CUBLAS_VER_MAJOR,
                          CUBLAS_VER_MAJOR == 12 ? "nvidia-cublas-cu12" : "nvidia-cublas");
  AOTI_VENDOR_FUNCTION(cublasLtCreate)
  AOTI_VENDOR_FUNCTION(cublasLtGetStatusString)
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
  AOTI_CHECK(is_floating(dtype), NotSupported, "no matrix product for ", name_of(dtype));
  return dtype == DType::k_bfloat16  ? CUDA_R_16BF
         : dtype == DType::k_float16 ? CUDA_R_16F
         : dtype == DType::k_float32 ? CUDA_R_32F
                                     : CUDA_R_64F;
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

  Shape key() const {
    Shape key{static_cast<int64_t>(out.tensor.dtype), !bias, !addend, small.has_value(),
              out.batches()};
    for (const Matrix* m : {&out, &a, &b}) {
      key.insert(key.end(), {m->rows(), m->columns(), m->leading, m->transposed, m->batch_stride(),
                             alignment(*m)});
    }
    return key;
  }
};

// The descriptors live in the plan itself, so there is nothing to free.
class Plan {
 public:
  Plan(cublasLtHandle_t handle, const Product& product)
      : handle_(handle), out_(layout(product.out)), a_(layout(product.a)), b_(layout(product.b)) {
    // float32 stays float32: TF32 would change results that eager PyTorch gets exactly.
    const bool wide = product.out.tensor.dtype == DType::k_float64;
    AOTI_CUBLAS(cublasLtMatmulDescInit_internal, &operation_, sizeof(operation_),
                wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, wide ? CUDA_R_64F : CUDA_R_32F);
    set(CUBLASLT_MATMUL_DESC_TRANSA, product.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, product.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (product.bias) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
    }
    const auto found = algorithms(product, context().may_tune ? kCandidates : 1);
    std::vector<Kernel> kernels(found.begin(), found.end());
    if (product.small && context().may_tune) {
      for (const auto& tiling : product.small->tilings()) kernels.emplace_back(tiling);
    }
    kernel_ = fastest_of(kernels, workspace_bytes, [&](const Kernel& kernel, void* workspace) {
      launch(kernel, product, workspace);
    });
  }

  void run(const Product& product) {
    launch(kernel_, product, device().scratch(workspace_bytes(kernel_)).get());
  }

 private:
  using Algorithm = cublasLtMatmulHeuristicResult_t;
  using Kernel = std::variant<Algorithm, SmallProduct::Tiling>;

  static size_t workspace_bytes(const Kernel& kernel) {
    const auto* algorithm = std::get_if<Algorithm>(&kernel);
    return algorithm ? algorithm->workspaceSize : 0;
  }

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

  std::vector<Algorithm> algorithms(const Product& product, int count) {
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
    std::vector<Algorithm> found(count);
    AOTI_CUBLAS(cublasLtMatmulAlgoGetHeuristic, handle_, &operation_, &b_, &a_, &out_, &out_,
                &preference, count, found.data(), &count);
    found.resize(count);
    const auto failed = [](const auto& each) { return each.state != CUBLAS_STATUS_SUCCESS; };
    found.erase(std::remove_if(found.begin(), found.end(), failed), found.end());
    AOTI_CHECK(!found.empty(), NotSupported, "cuBLASLt has no kernel for ",
               to_string(product.a.tensor.sizes), " times ", to_string(product.b.tensor.sizes));
    return found;
  }

  void launch(const Kernel& kernel, const Product& product, void* workspace) {
    if (const auto* tiling = std::get_if<SmallProduct::Tiling>(&kernel)) {
      return product.small.value().run(*tiling, device().stream());
    }
    const auto& algorithm = std::get<Algorithm>(kernel);
    if (product.bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
    const bool wide = product.out.tensor.dtype == DType::k_float64;
    const auto alpha = static_cast<float>(product.alpha);
    const auto beta = static_cast<float>(product.beta);
    void* out = product.out.tensor.data();
    AOTI_CUBLAS(cublasLtMatmul, handle_, &operation_,
                wide ? static_cast<const void*>(&product.alpha) : &alpha, product.b.tensor.data(),
                &b_, product.a.tensor.data(), &a_,
                wide ? static_cast<const void*>(&product.beta) : &beta,
                product.addend ? product.addend : out, &out_, out, &out_, &algorithm.algo,
                workspace, algorithm.workspaceSize, static_cast<cudaStream_t>(device().stream()));
  }

  cublasLtHandle_t handle_;
  cublasLtMatmulDescOpaque_t operation_;
  cublasLtMatrixLayoutOpaque_t out_, a_, b_;
  Kernel kernel_;
};

// One for each GPU, shared by all models, for the life of the process.
struct Session {
  Session() { AOTI_CUBLAS(cublasLtCreate, &handle); }

  cublasLtHandle_t handle = nullptr;
  PlanCache<Plan> plans;
};

const void* as_bias(const Tensor* addend, const Tensor& out, double beta) {
  if (!addend || beta != 1 || out.dim() != 2 || addend->dtype != out.dtype) return nullptr;
  const Tensor wide = addend->expand(out.sizes);
  const bool is_row = (wide.strides[0] == 0 || out.sizes[0] == 1) && wide.strides[1] == 1;
  return is_row && out.sizes[1] > 1 && out.dtype != DType::k_float64 ? wide.data() : nullptr;
}

// Timing overwrites the output, so an addend that is the output itself is copied too.
Tensor laid_out_as(const Tensor& out, const Tensor& addend) {
  if (addend.data() != out.data() && addend.is_laid_out_as(out)) return addend;
  const Tensor copy = device().empty(out.sizes, out.strides, out.dtype);
  device().copy(copy, addend);
  return copy;
}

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

  static std::mutex mutex;
  static auto& sessions = *new std::map<int, Session>;
  const std::lock_guard lock(mutex);
  Session& session = sessions[device().index()];
  session.plans.get(product.key(), [&] { return Plan(session.handle, product); }).run(product);
}

}  // namespace

void require_cublas() { cublas(); }

}  // namespace executorch_aoti::cuda

using executorch_aoti::cuda::multiply;
#define AOTI_ON_DEVICE(name) aoti_torch_cuda_##name
#include "ops/product_shims.h"
