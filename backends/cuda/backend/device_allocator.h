#pragma once

namespace executorch_aoti::cuda {

// Gives ExecuTorch the allocator that stock programs need for their planned device memory, unless
// ExecuTorch's own CUDA delegate may bring one: a second registration aborts the process.
void offer_device_allocator();

}  // namespace executorch_aoti::cuda
