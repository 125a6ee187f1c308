#include "module/outline.h"

#include <cstring>
#include <map>

#include "common/contract.h"
#include "common/failure.h"

namespace executorch_aoti {
namespace {

// Field numbers and union tags of ExecuTorch's program schema, which only ever appends.
namespace field {
constexpr int kProgramPlans = 1;
constexpr int kPlanName = 0, kPlanValues = 2, kPlanInputs = 3, kPlanOutputs = 4, kPlanChains = 5,
              kPlanOperators = 6, kPlanDelegates = 7;
constexpr int kChainInstructions = 2;
constexpr int kUnionTag = 0, kUnionValue = 1;
constexpr int kCallTarget = 0, kCallArguments = 1;
constexpr int kOperatorName = 0;
constexpr int kDelegateId = 0, kDelegateSpecs = 2;
constexpr int kSpecKey = 0, kSpecValue = 1;
constexpr int kTensorDynamism = 8;
}  // namespace field
constexpr uint8_t kKernelCall = 1, kDelegateCall = 2, kTensorValue = 5;

// A flatbuffer table, with every read checked against the buffer's bounds.
class Table {
 public:
  static Table root(std::string_view buffer) { return Table(buffer, 0).follow(0); }

  template <class T>
  T scalar(int field) const {
    const size_t at = locate(field);
    return at ? read<T>(at) : T{};
  }

  Table table(int field) const {
    const size_t at = locate(field);
    check(at != 0);
    return follow(at);
  }

  std::string_view bytes(int field) const {
    const auto [start, count] = vector(field, 1);
    return buffer_.substr(start, count);
  }

  std::vector<int32_t> integers(int field) const {
    const auto [start, count] = vector(field, 4);
    std::vector<int32_t> values;
    for (size_t i = 0; i < count; ++i) values.push_back(read<int32_t>(start + 4 * i));
    return values;
  }

  std::vector<Table> tables(int field) const {
    const auto [start, count] = vector(field, 4);
    std::vector<Table> values;
    for (size_t i = 0; i < count; ++i) values.push_back(follow(start + 4 * i));
    return values;
  }

  static void check(bool condition) {
    AOTI_CHECK(condition, InvalidProgram, "the .pte is damaged. Copy or export it again");
  }

 private:
  Table(std::string_view buffer, size_t start) : buffer_(buffer), start_(start) {}

  template <class T>
  T read(size_t at) const {
    check(at <= buffer_.size() && sizeof(T) <= buffer_.size() - at);
    T value;
    std::memcpy(&value, buffer_.data() + at, sizeof(T));
    return value;
  }

  Table follow(size_t at) const { return {buffer_, at + read<uint32_t>(at)}; }

  // Zero for a field that is absent.
  size_t locate(int field) const {
    const size_t layout = start_ - static_cast<size_t>(int64_t{read<int32_t>(start_)});
    const size_t slot = 4 + 2 * static_cast<size_t>(field);
    const uint16_t offset = slot < read<uint16_t>(layout) ? read<uint16_t>(layout + slot) : 0;
    return offset ? start_ + offset : 0;
  }

  std::pair<size_t, size_t> vector(int field, size_t width) const {
    const size_t at = locate(field);
    if (!at) return {0, 0};
    const size_t start = follow(at).start_;
    const size_t count = read<uint32_t>(start);
    check(count <= (buffer_.size() - start - 4) / width);
    return {start + 4, count};
  }

  std::string_view buffer_;
  size_t start_;
};

const Table& element(const std::vector<Table>& tables, int32_t index) {
  Table::check(index >= 0 && static_cast<size_t>(index) < tables.size());
  return tables[index];
}

bool is_copy(const Table& op) {
  const std::string_view name = op.bytes(field::kOperatorName);
  return name == kUploadOperator || name == kDownloadOperator;
}

std::optional<MethodOutline::SoleCall> find_sole_call(const Table& plan) {
  const auto chains = plan.tables(field::kPlanChains);
  if (chains.size() != 1) return std::nullopt;
  const auto operators = plan.tables(field::kPlanOperators);
  std::map<int32_t, int32_t> copied_from;
  const auto originals = [&](std::vector<int32_t> values) {
    for (int32_t& value : values) {
      if (const auto found = copied_from.find(value); found != copied_from.end()) {
        value = found->second;
      }
    }
    return values;
  };

  std::optional<MethodOutline::SoleCall> sole;
  for (const Table& instruction : chains[0].tables(field::kChainInstructions)) {
    const auto kind = instruction.scalar<uint8_t>(field::kUnionTag);
    if (kind != kKernelCall && kind != kDelegateCall) return std::nullopt;
    const Table call = instruction.table(field::kUnionValue);
    const auto arguments = call.integers(field::kCallArguments);
    if (kind == kDelegateCall && !sole) {
      sole.emplace().arguments = originals(arguments);
    } else if (kind == kKernelCall && arguments.size() >= 2 &&
               is_copy(element(operators, call.scalar<int32_t>(field::kCallTarget)))) {
      copied_from[arguments[1]] = originals(arguments)[0];
    } else {
      return std::nullopt;
    }
  }
  if (sole) sole->results = originals(plan.integers(field::kPlanOutputs));
  return sole;
}

MethodOutline read_outline(const Table& plan) {
  MethodOutline outline;
  outline.name = plan.bytes(field::kPlanName);
  outline.inputs = plan.integers(field::kPlanInputs);
  const auto values = plan.tables(field::kPlanValues);
  for (int32_t input : outline.inputs) {
    const Table& value = element(values, input);
    outline.input_is_static.push_back(
        value.scalar<uint8_t>(field::kUnionTag) == kTensorValue &&
        value.table(field::kUnionValue).scalar<int8_t>(field::kTensorDynamism) == 0);
  }
  for (const Table& delegate : plan.tables(field::kPlanDelegates)) {
    auto& partition = outline.partitions.emplace_back();
    partition.backend_id = delegate.bytes(field::kDelegateId);
    for (const Table& spec : delegate.tables(field::kDelegateSpecs)) {
      if (spec.bytes(field::kSpecKey) == "data_name") {
        partition.data_name = spec.bytes(field::kSpecValue);
      } else if (spec.bytes(field::kSpecKey) == contract::kSignatureSpec) {
        outline.signature = spec.bytes(field::kSpecValue);
      }
    }
  }
  for (const Table& op : plan.tables(field::kPlanOperators)) {
    outline.has_host_operators |= !is_copy(op);
  }
  outline.sole_call = find_sole_call(plan);
  return outline;
}

}  // namespace

std::vector<MethodOutline> read_outlines(std::string_view flatbuffer) {
  std::vector<MethodOutline> outlines;
  for (const Table& plan : Table::root(flatbuffer).tables(field::kProgramPlans)) {
    outlines.push_back(read_outline(plan));
  }
  return outlines;
}

}  // namespace executorch_aoti
