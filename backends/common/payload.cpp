// The formats are described in docs/formats.md.
#include "common/payload.h"

#include <algorithm>
#include <cstring>

#include "common/contract.h"
#include "common/failure.h"
#include "common/gpu_code.h"

namespace executorch_aoti {
namespace {

using namespace contract;

constexpr const char* kExportAgain = ". The .pte is damaged: copy or export it again";

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <class T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));
    return value;
  }

  uint32_t count(uint32_t limit, const char* what) {
    const auto value = read<uint32_t>();
    AOTI_CHECK(value <= limit, InvalidProgram, "the delegate's payload has ", value, " ", what,
               ", past the limit of ", limit, kExportAgain);
    return value;
  }

  std::string string() { return std::string(take(count(kMaxStringBytes, "bytes in a name"))); }

  template <class Read>
  auto list(uint32_t limit, const char* what, Read read_one) {
    std::vector<decltype(read_one())> items;
    for (uint32_t left = count(limit, what); left > 0; --left) items.push_back(read_one());
    return items;
  }

  bool done() const { return rest_.empty(); }

 private:
  std::string_view take(size_t size) {
    AOTI_CHECK(size <= rest_.size(), InvalidProgram, "the delegate's payload is cut short",
               kExportAgain);
    const std::string_view head = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return head;
  }

  std::string_view rest_;
};

WeightEntry read_weight(Reader& reader, bool stock, bool has_checksum) {
  WeightEntry entry;
  entry.name = reader.string();
  entry.key = reader.string();
  Tensor& view = entry.view;
  view.storage_bytes = reader.read<uint64_t>();
  view.dtype = reader.read<DType>();
  view.place = reader.read<Place>();
  view.offset = reader.read<int64_t>();
  view.sizes = reader.list(kMaxDimensions, "dimensions", [&] { return reader.read<int64_t>(); });
  for (int64_t d = 0; d < view.dim(); ++d) view.strides.push_back(reader.read<int64_t>());
  if (!stock) entry.may_change = reader.read<uint8_t>() != 0;
  if (has_checksum) entry.checksum = reader.read<uint64_t>();

  AOTI_CHECK(entry.name.rfind("__et_offgraph_kv_", 0) != 0, NotSupported,
             "this program keeps its KV cache off the graph (", entry.name,
             "), which is not supported. Export it with the cache as a buffer");
  AOTI_CHECK(view.place == Place::kHost || view.place == Place::kCuda, InvalidProgram, "weight '",
             entry.name, "' is on an unknown device", kExportAgain);
  AOTI_CHECK(view.offset >= 0 && span_bytes(view.sizes, view.strides, view.dtype, view.offset) <=
                                     view.storage_bytes,
             InvalidProgram, "weight '", entry.name, "' lies outside its storage", kExportAgain);
  return entry;
}

Variant read_stock_variant(Reader& reader) {
  Variant variant;
  if (const auto architecture = reader.read<uint32_t>()) variant.architectures = {architecture};
  variant.ptx = reader.read<uint32_t>();
  variant.fallback_only = reader.count(1, "as a variant's flags") != 0;
  variant.library_key = reader.string();
  return variant;
}

Variant read_own_variant(Reader& reader, bool has_checksum) {
  Variant variant;
  variant.library_key = reader.string();
  variant.architectures =
      reader.list(kMaxVariants, "architectures", [&] { return reader.read<uint32_t>(); });
  variant.ptx = reader.read<uint32_t>();
  if (has_checksum) variant.checksum = reader.read<uint64_t>();
  return variant;
}

InputRule read_input_rule(Reader& reader) {
  InputRule rule;
  rule.dtype = reader.read<DType>();
  rule.dimensions = reader.list(kMaxDimensions, "dimensions", [&] {
    return DimensionRule{reader.read<int64_t>(), reader.read<int64_t>(), reader.read<int32_t>()};
  });
  rule.lowest_value = reader.read<int64_t>();
  rule.highest_value = reader.read<int64_t>();
  return rule;
}

ShapeCondition read_condition(Reader& reader) {
  ShapeCondition condition;
  condition.text = reader.string();
  condition.steps = reader.list(kMaxEntries, "steps in a condition", [&] {
    return ShapeCondition::Step{reader.read<char>(), reader.read<double>()};
  });
  return condition;
}

Payload parse_fields(std::string_view tag, Reader reader) {
  Payload payload;
  const bool has_checksums = tag == kOurTags[1];
  if (has_checksums || tag == kOurTags[0]) {
    payload.stock = false;
    payload.variants = {read_own_variant(reader, has_checksums)};
  } else if (tag == kStock15Tag) {
    payload.variants.emplace_back().library_key = reader.string();
  } else if (tag == kStock16Tag) {
    payload.variants =
        reader.list(kMaxVariants, "variants", [&] { return read_stock_variant(reader); });
  } else {
    AOTI_FAIL(DelegateInvalidCompatibility, "this program has the format ", tag,
              tag < kOurTags[0] ? ", which is no longer read. Export it again"
                                : ", which is newer than this backend. Update buildkit and "
                                  "install again");
  }
  payload.weights = reader.list(kMaxEntries, "weights",
                                [&] { return read_weight(reader, payload.stock, has_checksums); });
  if (!payload.stock) {
    payload.inputs = reader.list(kMaxEntries, "inputs", [&] { return read_input_rule(reader); });
    payload.conditions =
        reader.list(kMaxEntries, "conditions", [&] { return read_condition(reader); });
  }
  AOTI_CHECK(reader.done() && !payload.variants.empty(), InvalidProgram,
             "the delegate's payload is malformed", kExportAgain);
  return payload;
}

}  // namespace

Payload parse_payload(std::string_view bytes) {
  AOTI_CHECK(bytes.size() >= kTagSize &&
                 (bytes.rfind(kStockPrefix, 0) == 0 || bytes.rfind(kOurPrefix, 0) == 0),
             InvalidProgram,
             "the delegate's payload has no known format: the .pte is damaged, or was exported "
             "before ExecuTorch 1.5. Copy or export it again");
  return parse_fields(bytes.substr(0, kTagSize), Reader(bytes.substr(kTagSize)));
}

const Variant& Payload::variant_for(uint32_t architecture, uint32_t driver) const {
  const Variant* best = nullptr;
  uint32_t best_rank = 0;
  std::string known;
  for (const Variant& variant : variants) {
    if (variant.architectures.empty()) return variant;
    uint32_t rank = variant.ptx != 0 && variant.ptx <= architecture ? 1 : 0;
    for (uint32_t compiled : variant.architectures) {
      known += concat(known.empty() ? "sm_" : ", sm_", compiled);
      if (!variant.fallback_only && runs_on(compiled, architecture, driver)) {
        rank = std::max(rank, 1 + compiled);
      }
    }
    if (rank > best_rank) best = &variant, best_rank = rank;
  }
  AOTI_CHECK(best, DelegateInvalidCompatibility, "this program was compiled for ", known,
             ", and this GPU is sm_", architecture, ". Export it on this kind of GPU, or with ",
             "architectures=[", architecture, "]");
  return *best;
}

}  // namespace executorch_aoti
