#pragma once

#include <executorch/extension/flat_tensor/flat_tensor_data_map.h>
#include <executorch/runtime/executor/program.h>

#include <filesystem>
#include <memory>
#include <string_view>

namespace executorch_aoti {

class CopyingLoader;

// A .pte, verified. What has been read of it no longer depends on the file.
class ProgramFile {
 public:
  explicit ProgramFile(const std::filesystem::path& path);
  ~ProgramFile();

  const executorch::runtime::Program& program() const { return *program_; }

  // A private copy of the program's flatbuffer.
  std::string_view flatbuffer() const;

  // Overwrites a string that lies within `flatbuffer()` with one of the same length.
  void rewrite(std::string_view old_text, std::string_view new_text);

 private:
  std::unique_ptr<CopyingLoader> loader_;
  std::unique_ptr<executorch::runtime::Program> program_;
};

// A .ptd.
class DataFile {
 public:
  explicit DataFile(const std::filesystem::path& path);
  ~DataFile();

  // What has been read through this no longer depends on the file.
  const executorch::runtime::NamedDataMap& map() const { return *map_; }

  // The same entries as views of the file, for a reader that makes its own copy.
  const executorch::runtime::NamedDataMap& mapped() const { return *mapped_; }

 private:
  std::unique_ptr<CopyingLoader> loader_;
  std::unique_ptr<executorch::extension::FlatTensorDataMap> mapped_;
  std::unique_ptr<executorch::extension::FlatTensorDataMap> map_;
};

}  // namespace executorch_aoti
