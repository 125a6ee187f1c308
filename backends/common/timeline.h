#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace executorch_aoti {

// When a step of a profiled call began, by its device's clock. It lasts until the next mark.
struct Mark {
  std::string kernel;  // Empty where the time that follows is not the call's.
  std::string layers;
  int64_t nanoseconds;
};

using Timeline = std::vector<Mark>;

// The steps that the delegate marks itself. A model marks its kernels, if it is one of our exports.
inline constexpr char kCopyInputs[] = "copy inputs";
inline constexpr char kWholeModel[] = "model";
inline constexpr char kCopyOutputs[] = "copy outputs";

}  // namespace executorch_aoti
