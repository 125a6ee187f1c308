#include "cuda/shims/attention.h"
#include "cuda/shims/declarations.h"
#include "ops/cached_attention.h"

using namespace executorch_aoti;

AOTITorchError aoti_torch_cuda_attention(AtenTensorHandle query, AtenTensorHandle key,
                                         AtenTensorHandle value, AtenTensorHandle* mask,
                                         int32_t causal, double scale, AtenTensorHandle* result) {
  return shim([&] {
    const Tensor& queries = tensor_of(query);
    const Shape& sizes = queries.sizes;
    Tensor out = device().empty({sizes[0], sizes[2], sizes[1], sizes[3]}, queries.dtype);
    std::optional<Tensor> wide_mask;
    if (const Tensor* given = optional_tensor(mask)) {
      const bool readable = given->dtype == DType::k_bool || given->dtype == queries.dtype;
      wide_mask = (readable ? *given : device().clone(*given, queries.dtype))
                      .expand({sizes[0], sizes[1], sizes[2], tensor_of(key).sizes[2]});
    }
    const cuda::Attention attention{ops::with_aligned_rows(device(), queries),
                                    ops::with_aligned_rows(device(), tensor_of(key)),
                                    ops::with_aligned_rows(device(), tensor_of(value)),
                                    out.transpose(1, 2),
                                    wide_mask ? &*wide_mask : nullptr,
                                    causal != 0,
                                    static_cast<float>(scale)};
    bool done = out.numel() == 0;
#ifdef AOTI_WITH_CUDNN
    done = done || cuda::attend_as_tuned(attention);
#endif
    if (!done) cuda::attend(attention, device().stream());
    *result = new_handle(std::move(out));
  });
}
