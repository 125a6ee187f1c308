// The little that a module must know of a program and that ExecuTorch's interface does not tell.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace executorch_aoti {

// ExecuTorch puts these around a delegate whose arguments it plans in device memory.
inline constexpr std::string_view kUploadOperator = "et_copy::_h2d_copy";
inline constexpr std::string_view kDownloadOperator = "et_copy::_d2h_copy";

// Values are named by their index in the method. Strings point into the flatbuffer.
struct MethodOutline {
  struct Partition {
    std::string_view backend_id;
    std::string_view data_name;  // Empty unless the exporter named the .ptd.
  };

  // A method that does nothing but call one delegate, seen without the copies around that call.
  struct SoleCall {
    std::vector<int32_t> arguments;
    std::vector<int32_t> results;  // One for each of the method's outputs.
  };

  std::string_view name;
  std::string_view signature;  // JSON, or empty if the exporter recorded none.
  std::vector<int32_t> inputs;
  std::vector<bool> input_is_static;
  std::vector<Partition> partitions;
  bool has_host_operators = false;
  std::optional<SoleCall> sole_call;
};

std::vector<MethodOutline> read_outlines(std::string_view flatbuffer);

}  // namespace executorch_aoti
