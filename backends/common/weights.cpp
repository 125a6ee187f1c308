#include "common/weights.h"

#include <algorithm>
#include <cstring>

#include "common/failure.h"
#include "common/platform.h"

namespace executorch_aoti {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kHostAlignment = 64;

Tensor as_bytes(Memory memory, size_t size, Place place) {
  return {std::move(memory), size, 0, {static_cast<int64_t>(size)}, {1}, DType::k_uint8, place};
}

bool is_zero(std::string_view bytes) {
  return bytes.empty() ||
         (bytes[0] == 0 && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

// A weight that is not loaded yet.
struct Arrival {
  const WeightEntry* entry = nullptr;
  NamedData::Bytes source;
  Checksum checksum = 0;

  bool is_for_host() const { return entry->view.place == Place::kHost; }
  bool can_stay() const {
    return is_for_host() && !entry->may_change && !source.is_mapped &&
           is_aligned(source.view.data(), kHostAlignment);
  }
  size_t room() const { return can_stay() ? 0 : round_up(source.view.size(), kAlignment); }
};

// One allocation for all the weights of one place, and the copies that fill it.
struct Block {
  Memory memory;
  size_t size = 0;
  size_t used = 0;
  std::vector<Piece> pieces;

  Memory take(Arrival& weight) {
    const std::string_view from = weight.source.view;
    char* to = weight.can_stay() ? nullptr : static_cast<char*>(memory.get()) + used;
    used += weight.room();
    append_pieces(pieces, to, from, weight.entry->checksum ? &weight.checksum : nullptr);
    return weight.can_stay() ? Memory(weight.source.owner, const_cast<char*>(from.data()))
                             : Memory(memory, to);
  }
};

Tensor copy_of(std::string_view bytes) {
  Tensor copy = as_bytes(allocate_host(bytes.size()), bytes.size(), Place::kHost);
  bytes.copy(copy.data<char>(), bytes.size());
  return copy;
}

}  // namespace

std::optional<NamedData::Bytes> NamedData::find(const Map* map, const std::string& key) const {
  if (!map) return std::nullopt;
  auto found = map->get_data(key);
  if (found.error() == ErrorCode::NotFound) return std::nullopt;
  AOTI_CHECK(found.ok(), InvalidExternalData, "could not read '", key, "' (",
             executorch::runtime::to_string(found.error()), "). The .pte or ", data_file_,
             " is cut short or damaged: copy or export it again");
  auto buffer = std::make_shared<executorch::runtime::FreeableBuffer>(std::move(found.get()));
  return Bytes{buffer, {static_cast<const char*>(buffer->data()), buffer->size()}, map == mapped_};
}

NamedData::Bytes NamedData::library(const Variant& variant) const {
  const std::string& key = variant.library_key;
  auto bytes = find(map_, key);
  AOTI_CHECK(bytes, NotFound, "the compiled model '", key, "' is in neither the .pte nor ",
             data_file_, ". Copy or export both again");
  AOTI_CHECK(!variant.checksum || variant.checksum == checksum_of(bytes->view, 1), InvalidProgram,
             "the .pte is damaged: its compiled model does not match its checksum. Copy or export "
             "it again");
  return *bytes;
}

NamedData::Bytes NamedData::weight(const WeightEntry& entry) const {
  auto bytes = find(mapped_, entry.key);
  if (!bytes) bytes = find(map_, entry.key);
  AOTI_CHECK(bytes, NotFound, "weight '", entry.name, "' was not found: ", data_file_,
             " is missing, or is from another export. Load the program together with the .ptd "
             "that was exported with it");
  AOTI_CHECK(bytes->view.size() == entry.view.storage_bytes, InvalidExternalData, "weight '",
             entry.name, "' has ", bytes->view.size(), " bytes, but the model needs ",
             entry.view.storage_bytes, ": ", data_file_,
             " is from another export. Use the .ptd that was exported with this .pte");
  return *bytes;
}

void NamedData::require_checksum(const WeightEntry& entry, uint64_t found) const {
  AOTI_CHECK(!entry.checksum || entry.checksum == found, InvalidExternalData, data_file_,
             " is damaged: weight '", entry.name,
             "' does not match its checksum. Copy or export it again");
}

std::pair<const void*, const void*> NamedData::identity() const {
  // ExecuTorch makes a new map for each method, but its keys point into the loaded files.
  const auto count = map_->get_num_keys();
  AOTI_CHECK(count.ok() && *count > 0, InvalidProgram, "the program has no named data");
  const auto first = map_->get_key(0);
  const auto last = map_->get_key(*count - 1);
  AOTI_CHECK(first.ok() && last.ok(), InvalidProgram, "the program's named data is damaged");
  return {*first, *last};
}

std::vector<Tensor> Weights::load(const std::vector<WeightEntry>& entries, const NamedData& data,
                                  Device& device) {
  // Everything is found before any memory is taken, so a wrong .ptd is refused at once.
  std::map<std::string, Arrival> missing;
  Block on_host;
  Block on_device;
  for (const WeightEntry& entry : entries) {
    if (by_key_.count(entry.key) || missing.count(entry.key)) continue;
    Arrival& weight = missing[entry.key];
    weight.entry = &entry;
    weight.source = data.weight(entry);
    (weight.is_for_host() ? on_host : on_device).size += weight.room();
  }
  if (on_device.size) on_device.memory = device.allocate(on_device.size);
  on_host.memory = allocate_host(on_host.size);
  prefer_large_pages(on_host.memory.get(), on_host.size);

  std::map<std::string, Storage> loaded;
  for (auto& [key, weight] : missing) {
    const std::string_view source = weight.source.view;
    Storage& storage = loaded[key];
    storage.bytes = as_bytes((weight.is_for_host() ? on_host : on_device).take(weight),
                             source.size(), weight.entry->view.place);
    storage.may_change = weight.entry->may_change;
    if (storage.may_change && !is_zero(source)) storage.initial = copy_of(source);
  }
  copy_and_hash(on_host.pieces, device.threads);
  device.copy_weights(on_device.pieces);
  for (const auto& [key, weight] : missing) data.require_checksum(*weight.entry, weight.checksum);
  by_key_.merge(loaded);

  std::vector<Tensor> tensors;
  for (const WeightEntry& entry : entries) {
    const Tensor& bytes = by_key_.at(entry.key).bytes;
    AOTI_CHECK(bytes.storage_bytes == entry.view.storage_bytes && bytes.place == entry.view.place,
               InvalidProgram, "weight '", entry.name, "' disagrees with another of the same key");
    tensors.emplace_back(entry.view).storage = bytes.storage;
  }
  return tensors;
}

void Weights::reset(Device& device) {
  for (const auto& [key, storage] : by_key_) {
    if (!storage.may_change) continue;
    if (storage.initial) {
      device.copy(storage.bytes, *storage.initial);
    } else if (storage.bytes.place == Place::kHost) {
      std::memset(storage.bytes.data(), 0, storage.bytes.storage_bytes);
    } else {
      device.fill_zero(storage.bytes.data(), storage.bytes.storage_bytes);
    }
  }
  device.wait();
}

}  // namespace executorch_aoti
