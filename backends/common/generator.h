// The state of a program's random numbers: one counter in its device's memory.
#pragma once

#include "common/device.h"

namespace executorch_aoti {

void seed_generator(Device& device, uint64_t seed);

// Seeded from the system's entropy unless this very process has seeded it, so that forked workers
// do not all continue their parent's sequence.
uint64_t* random_counter(Device& device);

}  // namespace executorch_aoti
