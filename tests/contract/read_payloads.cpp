// For each line "GPU DRIVER HEX", prints what the delegate reads from that payload:
// "refused", or whether it runs on that GPU, its libraries with their code, and its weights.
// With an argument, HEX is a compiled model, and it prints whether the driver is new enough.
#include <iostream>
#include <sstream>

#include "common/failure.h"
#include "common/gpu_code.h"
#include "common/payload.h"

using namespace executorch_aoti;

namespace {

std::string from_hex(const std::string& hex) {
  std::string bytes;
  for (size_t at = 0; at < hex.size(); at += 2) {
    bytes += static_cast<char>(std::stoi(hex.substr(at, 2), nullptr, 16));
  }
  return bytes;
}

bool runs(const Payload& payload, uint32_t gpu, uint32_t driver) {
  try {
    payload.variant_for(gpu, driver);
    return true;
  } catch (const Failure&) {
    return false;
  }
}

void describe(const Payload& payload) {
  for (const Variant& variant : payload.variants) {
    std::cout << ' ' << variant.library_key;
    for (uint32_t each : variant.architectures) {
      if (!variant.fallback_only) std::cout << " sm_" << each;
    }
    if (variant.ptx) std::cout << " ptx_" << variant.ptx;
  }
  for (const WeightEntry& weight : payload.weights) {
    std::cout << ' ' << weight.name << ' ' << weight.key << ' ' << weight.view.storage_bytes;
  }
}

}  // namespace

int main(int count, char**) {
  for (std::string line; std::getline(std::cin, line); std::cout << '\n') {
    uint32_t gpu = 0;
    uint32_t driver = 0;
    std::string hex;
    std::istringstream(line) >> gpu >> driver >> hex;
    try {
      if (count > 1) {
        require_driver_for(from_hex(hex), gpu, driver);
        std::cout << "loads";
        continue;
      }
      const Payload payload = parse_payload(from_hex(hex));
      std::cout << (runs(payload, gpu, driver) ? "runs" : "unfit");
      describe(payload);
    } catch (const Failure&) {
      std::cout << "refused";
    }
  }
}
