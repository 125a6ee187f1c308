// A delegate's "processed bytes": which compiled model to load, and which weights it takes.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/input_rules.h"
#include "common/shape_conditions.h"
#include "common/tensor.h"

namespace executorch_aoti {

// One compilation of the model.
struct Variant {
  std::string library_key;
  std::vector<uint32_t> architectures;  // Empty if the payload does not say.
  uint32_t ptx = 0;                     // The oldest architecture that its PTX serves, or zero.
  bool fallback_only = false;
  std::optional<uint64_t> checksum;  // Of the library.
};

struct WeightEntry {
  std::string name;
  std::string key;
  Tensor view;                       // All but the storage itself.
  bool may_change = false;           // Stock payloads do not say: the model's own table does.
  std::optional<uint64_t> checksum;  // Of the storage.
};

struct Payload {
  bool stock = true;
  std::vector<Variant> variants;
  std::vector<WeightEntry> weights;
  std::vector<InputRule> inputs;
  std::vector<ShapeCondition> conditions;

  // Real code for this architecture if there is any, else PTX that it can compile.
  const Variant& variant_for(uint32_t architecture, uint32_t driver = 0) const;
};

Payload parse_payload(std::string_view bytes);

}  // namespace executorch_aoti
