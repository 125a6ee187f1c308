// Which of a model's machine code runs on which GPU. buildkit/data/gpu_code.py gives the reasons.
#pragma once

#include <algorithm>
#include <iterator>
#include <string_view>

#include "common/contract.h"

namespace executorch_aoti {

inline bool is_standalone(uint32_t architecture) {
  const auto& chips = contract::kStandaloneArchitectures;
  return std::find(std::begin(chips), std::end(chips), architecture) != std::end(chips);
}

// `driver` is as cudaDriverGetVersion gives it.
inline bool runs_on(uint32_t compiled, uint32_t gpu, uint32_t driver) {
  if (compiled == gpu) return true;
  const bool takes_its_familys =
      !is_standalone(gpu) ||
      (gpu == contract::kOrin && driver >= contract::kDriverWhereOrinJoinsItsFamily);
  const bool serves_its_family =
      compiled < contract::kFirstOneChipArchitecture && !is_standalone(compiled);
  return takes_its_familys && serves_its_family && compiled / 10 == gpu / 10 && compiled < gpu;
}

// Fails if the driver is too old for the library's machine code. Triton brings assemblers of its
// own, so that can need a later CUDA than the delegate does.
void require_driver_for(std::string_view library, uint32_t gpu, uint32_t driver);

}  // namespace executorch_aoti
