#pragma once

#include <executorch/runtime/core/named_data_map.h>

#include <map>

#include "common/device.h"
#include "common/payload.h"

namespace executorch_aoti {

// The named data of a .pte and its .ptd.
class NamedData {
 public:
  struct Bytes {
    std::shared_ptr<const void> owner;
    std::string_view view;
    bool is_mapped = false;  // It would change with its file, so nothing may keep it.
  };

  using Map = executorch::runtime::NamedDataMap;

  // Weights are read from `mapped`, if that has them.
  NamedData(const Map* map, const Map* mapped, std::string data_file)
      : map_(map), mapped_(mapped), data_file_(std::move(data_file)) {}

  Bytes library(const Variant& variant) const;
  Bytes weight(const WeightEntry& entry) const;
  void require_checksum(const WeightEntry& entry, uint64_t found) const;

  // Equal for the methods of one loaded program, and for no other program that is alive.
  std::pair<const void*, const void*> identity() const;

 private:
  std::optional<Bytes> find(const Map* map, const std::string& key) const;

  const Map* map_;
  const Map* mapped_;
  std::string data_file_;  // Only for messages.
};

// The weights of one loaded program on one device: one allocation per key, whichever methods use
// it. That is also how prefill and decode come to share a KV cache.
class Weights {
 public:
  // Loads those that are not there yet. Returns a tensor for each entry.
  std::vector<Tensor> load(const std::vector<WeightEntry>& entries, const NamedData& data,
                           Device& device);

  // Gives everything that may change its exported value again.
  void reset(Device& device);

 private:
  struct Storage {
    Tensor bytes;
    bool may_change = false;
    std::optional<Tensor> initial;  // Only if it may change and is not all zeros.
  };

  std::map<std::string, Storage> by_key_;
};

}  // namespace executorch_aoti
