#pragma once

#include <executorch/extension/data_loader/mmap_data_loader.h>
#include <executorch/extension/flat_tensor/flat_tensor_data_map.h>
#include <executorch/runtime/executor/program.h>

#include <filesystem>
#include <memory>
#include <string_view>

namespace executorch_aoti {

// A .pte, mapped and verified.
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
  class Loader;

  std::unique_ptr<Loader> loader_;
  std::unique_ptr<executorch::runtime::Program> program_;
};

// A .ptd, mapped.
class DataFile {
 public:
  explicit DataFile(const std::filesystem::path& path);

  const executorch::runtime::NamedDataMap& map() const { return *map_; }

 private:
  std::unique_ptr<executorch::extension::MmapDataLoader> loader_;
  std::unique_ptr<executorch::extension::FlatTensorDataMap> map_;
};

}  // namespace executorch_aoti
