#include "cuda/shims/attention.h"
#include "cuda/shims/declarations.h"
#include "ops/cached_attention.h"
#include "ops/masks.h"

using namespace executorch_aoti;

AOTITorchError aoti_torch_cuda_attention(AtenTensorHandle query, AtenTensorHandle key,
                                         AtenTensorHandle value, AtenTensorHandle* mask,
                                         int32_t causal, double scale, AtenTensorHandle* result) {
  return shim([&] {
    const Tensor& queries = tensor_of(query);
    const Shape& sizes = queries.sizes;
    Tensor out = device().empty({sizes[0], sizes[2], sizes[1], sizes[3]}, queries.dtype);
    const auto wide_mask =
        ops::wide_mask(optional_tensor(mask), queries, tensor_of(key), queries.dtype);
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
