#include "common/generator.h"

#include <random>

#include "common/platform.h"

namespace executorch_aoti {

void seed_generator(Device& device, uint64_t seed) {
  Queue& queue = device.queue();
  uint64_t counter = std::mt19937_64(seed)();
  if (!queue.random_counter) queue.random_counter = device.allocate(sizeof(counter));
  device.copy(Tensor::borrow(queue.random_counter.get(), {}, {}, DType::k_uint64, device.place()),
              Tensor::borrow(&counter, {}, {}, DType::k_uint64, Place::kHost));
  queue.seeded_process = process_id();
}

uint64_t* random_counter(Device& device) {
  if (device.queue().seeded_process != process_id()) {
    std::random_device entropy;
    seed_generator(device, uint64_t{entropy()} << 32 | entropy());
  }
  return static_cast<uint64_t*>(device.queue().random_counter.get());
}

}  // namespace executorch_aoti
