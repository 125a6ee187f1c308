#include "host/host_device.h"

#include <cstring>

#include "common/compiled_model.h"
#include "common/failure.h"

namespace executorch_aoti {

void HostDevice::fill_zero(void* data, size_t bytes) {
  if (bytes) std::memset(data, 0, bytes);
}

std::vector<Tensor> HostDevice::call(CompiledModel& model, const Call& call) {
  if (arena_.outgrown()) arena_.grow();
  try {
    // Always a copy: it is aligned, the model may reuse it, and no planned output overlaps it.
    std::vector<Tensor> inputs;
    for (const auto& [tensor, strides] : call.inputs) {
      AOTI_CHECK(tensor.place == Place::kHost, InvalidArgument, "input ", inputs.size(),
                 " is on a GPU, but this program was exported for the CPU. Move it to the CPU");
      copy(inputs.emplace_back(empty(tensor.sizes, strides, tensor.dtype)), tensor);
    }
    std::vector<Tensor> outputs;
    for (const Tensor& result : model.run(inputs)) {
      outputs.push_back(call.destination ? call.destination(outputs.size(), result)
                                         : host_tensor(result.sizes, result.dtype));
      copy(outputs.back(), result);
    }
    return outputs;
  } catch (...) {
    arena_.forget_need();
    throw;
  }
}

}  // namespace executorch_aoti
