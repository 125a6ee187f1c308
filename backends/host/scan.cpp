// Running sums and products, which Inductor compiles only for GPUs.
#include "common/shim.h"
#include "ops/indexing.h"

namespace executorch_aoti {
namespace {

template <class T>
void scan_rows(const Tensor& rows, ops::Combine how) {
  const ops::Strided elements(rows);
  const int64_t length = rows.dim() ? rows.sizes.back() : 1;
  T total{};
  for (int64_t i = 0, end = rows.numel(); i < end; ++i) {
    const T value = ops::load<T>(elements.at(i), rows.dtype);
    total = i % length ? ops::combined(how, total, value) : value;
    ops::store(elements.at(i), rows.dtype, total);
  }
}

AOTITorchError scan(AtenTensorHandle handle, int64_t dim, const int32_t* dtype, ops::Combine how,
                    AtenTensorHandle* result) {
  return shim([&] {
    const Tensor& self = tensor_of(handle);
    const DType natural = is_floating(self.dtype) ? self.dtype : DType::k_int64;
    const Tensor out = device().clone(self, dtype ? DType{*dtype} : natural);
    ops::require_arithmetic(out.dtype);
    const Tensor rows =
        out.dim() ? out.transpose(dim < 0 ? dim + out.dim() : dim, out.dim() - 1) : out;
    is_floating(out.dtype) ? scan_rows<double>(rows, how) : scan_rows<int64_t>(rows, how);
    *result = new_handle(out);
  });
}

}  // namespace
}  // namespace executorch_aoti

using namespace executorch_aoti;

extern "C" AOTITorchError aoti_torch_cpu_cumsum(AtenTensorHandle self, int64_t dim, int32_t* dtype,
                                                AtenTensorHandle* result) {
  return scan(self, dim, dtype, ops::Combine::kSum, result);
}

extern "C" AOTITorchError aoti_torch_cpu_cumprod(AtenTensorHandle self, int64_t dim, int32_t* dtype,
                                                 AtenTensorHandle* result) {
  return scan(self, dim, dtype, ops::Combine::kProduct, result);
}
