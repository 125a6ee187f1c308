#include "common/weights.h"

#include <algorithm>
#include <cstring>

#include "common/failure.h"

namespace executorch_aoti {
namespace {

constexpr size_t kDeviceAlignment = 256;
constexpr size_t kHostAlignment = 64;

Tensor as_bytes(Memory memory, size_t size, Place place) {
  return {std::move(memory), size, 0, {static_cast<int64_t>(size)}, {1}, DType::k_uint8, place};
}

Tensor as_bytes(const NamedData::Bytes& bytes) {
  return as_bytes(Memory(bytes.owner, const_cast<char*>(bytes.view.data())), bytes.view.size(),
                  Place::kHost);
}

bool is_zero(std::string_view bytes) {
  return bytes.empty() ||
         (bytes[0] == 0 && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace

std::optional<NamedData::Bytes> NamedData::find(const std::string& key) const {
  if (!map_) return std::nullopt;
  auto found = map_->get_data(key);
  if (found.error() == ErrorCode::NotFound) return std::nullopt;
  AOTI_CHECK(found.ok(), InvalidExternalData, "could not read '", key, "' (",
             executorch::runtime::to_string(found.error()), "). The .pte or ", data_file_,
             " is cut short or damaged: copy or export it again");
  auto buffer = std::make_shared<executorch::runtime::FreeableBuffer>(std::move(found.get()));
  return Bytes{buffer, {static_cast<const char*>(buffer->data()), buffer->size()}};
}

NamedData::Bytes NamedData::library(const std::string& key) const {
  auto bytes = find(key);
  AOTI_CHECK(bytes, NotFound, "the compiled model '", key, "' is in neither the .pte nor ",
             data_file_, ". Copy or export both again");
  return *bytes;
}

NamedData::Bytes NamedData::weight(const WeightEntry& entry) const {
  auto bytes = find(entry.key);
  AOTI_CHECK(bytes, NotFound, "weight '", entry.name, "' was not found: ", data_file_,
             " is missing, or is from another export. Load the program together with the .ptd "
             "that was exported with it");
  AOTI_CHECK(bytes->view.size() == entry.view.storage_bytes, InvalidExternalData, "weight '",
             entry.name, "' has ", bytes->view.size(), " bytes, but the model needs ",
             entry.view.storage_bytes, ": ", data_file_,
             " is from another export. Use the .ptd that was exported with this .pte");
  return *bytes;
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
  std::map<std::string, std::pair<const WeightEntry*, NamedData::Bytes>> missing;
  size_t device_bytes = 0;
  for (const WeightEntry& entry : entries) {
    if (by_key_.count(entry.key) || missing.count(entry.key)) continue;
    missing[entry.key] = {&entry, data.weight(entry)};
    if (entry.view.place != Place::kHost) {
      device_bytes += round_up(entry.view.storage_bytes, kDeviceAlignment);
    }
  }

  const Memory block = device_bytes ? device.allocate(device_bytes) : nullptr;
  char* next = static_cast<char*>(block.get());
  std::map<std::string, Storage> loaded;
  std::vector<Transfer> transfers;
  for (auto& [key, found] : missing) {
    const WeightEntry& entry = *found.first;
    const NamedData::Bytes source = std::move(found.second);
    const size_t size = source.view.size();
    Storage& storage = loaded[key];
    storage.may_change = entry.may_change;
    if (entry.may_change && !is_zero(source.view)) storage.initial = source;
    if (entry.view.place != Place::kHost) {
      storage.bytes = as_bytes(Memory(block, next), size, entry.view.place);
      next += round_up(size, kDeviceAlignment);
      transfers.push_back({storage.bytes, as_bytes(source)});
    } else if (entry.may_change || !is_aligned(source.view.data(), kHostAlignment)) {
      storage.bytes = as_bytes(allocate_host(size), size, Place::kHost);
      copy_on_host(storage.bytes, as_bytes(source));
    } else {
      storage.bytes = as_bytes(source);
    }
  }
  device.copy_weights(transfers);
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
    if (storage.initial.owner) {
      device.copy(storage.bytes, as_bytes(storage.initial));
    } else if (storage.bytes.place == Place::kHost) {
      std::memset(storage.bytes.data(), 0, storage.bytes.storage_bytes);
    } else {
      device.fill_zero(storage.bytes.data(), storage.bytes.storage_bytes);
    }
  }
  device.wait();
}

}  // namespace executorch_aoti
