#pragma once

#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace executorch_aoti {

extern const char kUsage[];

struct UsageError : std::runtime_error {
  using runtime_error::runtime_error;
};

struct Options {
  bool help = false;
  std::filesystem::path program;
  std::optional<std::filesystem::path> data;
  std::vector<std::filesystem::path> libraries;
  std::optional<std::string> method;
  std::optional<int> gpu;
  std::vector<std::filesystem::path> inputs;
  std::vector<std::filesystem::path> expected;
  std::optional<std::filesystem::path> output_folder;
  double tolerance = 1e-4;
  int repeat = 1;
};

Options parse_options(const std::vector<std::string>& arguments);

}  // namespace executorch_aoti
