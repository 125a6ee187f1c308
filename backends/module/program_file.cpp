#include "module/program_file.h"

#include <executorch/extension/data_loader/mmap_data_loader.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>

#include "common/failure.h"
#include "common/tensor.h"

namespace executorch_aoti {
namespace {

namespace et = executorch::runtime;
namespace fs = std::filesystem;
using executorch::extension::FlatTensorDataMap;
using executorch::extension::MmapDataLoader;

constexpr const char* kCopyAgain = "Copy or export it again";

// Where a file's header says that it ends. Both formats put these fields at fixed offsets.
struct Format {
  const char* suffix;
  std::string_view identifier;
  std::string_view header_magic;
  size_t segments_offset_field;
};
constexpr Format kProgram{".pte", "ET", "eh00", 24};
constexpr Format kData{".ptd", "FT", "FH01", 32};

// ExecuTorch gives one error code for all of these, and reads past the end for some.
void check_file(const fs::path& path, const Format& format) {
  const std::string name = path.string();
  std::error_code error;
  AOTI_CHECK(fs::exists(path, error), NotFound, name, " does not exist. Check the path");
  AOTI_CHECK(fs::is_regular_file(path, error), InvalidArgument, name, " is not a file. Give the ",
             format.suffix, " itself");
  std::ifstream file(path, std::ios::binary);
  AOTI_CHECK(file, AccessFailed, name, " cannot be read. Check its permissions");
  char bytes[64] = {};
  file.read(bytes, sizeof(bytes));
  const std::string_view head(bytes, sizeof(bytes));
  const uint64_t size = fs::file_size(path);
  AOTI_CHECK(size > 0, InvalidProgram, name, " is empty. ", kCopyAgain);
  AOTI_CHECK(head.rfind("version https://git-lfs", 0) != 0, InvalidProgram, name,
             " is a Git LFS pointer, not the file itself. Run `git lfs pull`");
  AOTI_CHECK(size < 8 || head.substr(4, 2) == format.identifier, InvalidProgram, name,
             " is not an ExecuTorch ", format.suffix, " file. Check the path");
  AOTI_CHECK(size >= sizeof(bytes), InvalidProgram, name, " is cut short. ", kCopyAgain);
  if (head.substr(8, 4) != format.header_magic) return;

  uint32_t header_size = 0;
  uint64_t segments[2] = {};  // Their offset and their size.
  std::memcpy(&header_size, bytes + 12, sizeof(header_size));
  std::memcpy(segments, bytes + format.segments_offset_field, sizeof(segments));
  if (8 + header_size < format.segments_offset_field + sizeof(segments) || !segments[1]) return;
  AOTI_CHECK(segments[0] <= size && segments[1] <= size - segments[0], InvalidProgram, name,
             " is cut short: it has ", size, " of ", segments[0] + segments[1], " bytes. ",
             kCopyAgain);
}

MmapDataLoader map_file(const fs::path& path, const Format& format) {
  check_file(path, format);
  auto loader = MmapDataLoader::from(path.string().c_str(), MmapDataLoader::MlockConfig::NoMlock);
  AOTI_CHECK(loader.ok(), AccessFailed, path.string(), " cannot be mapped into memory (",
             et::to_string(loader.error()), ")");
  return std::move(*loader);
}

std::unique_ptr<FlatTensorDataMap> read_data(et::DataLoader& loader, const fs::path& path) {
  auto map = FlatTensorDataMap::load(&loader);
  AOTI_CHECK(map.ok(), InvalidExternalData, path.string(),
             " is damaged, or has a newer format than the installed ExecuTorch reads (",
             et::to_string(map.error()), "). ", kCopyAgain, ", or update ExecuTorch");
  return std::make_unique<FlatTensorDataMap>(std::move(*map));
}

}  // namespace

// Reads each segment once, and keeps it. A mapping would change, or end the process, when someone
// copies another file over this one.
class CopyingLoader final : public et::DataLoader {
 public:
  explicit CopyingLoader(MmapDataLoader mapped) : file(std::move(mapped)) {}

  et::Result<et::FreeableBuffer> load(size_t offset, size_t size,
                                      const SegmentInfo& segment) const override {
    Memory& copy = copies_[{offset, size}];
    if (!copy) {
      const auto mapped = file.load(offset, size, segment);
      if (!mapped.ok()) return mapped.error();
      copy = allocate_host(size);
      std::copy_n(static_cast<const char*>(mapped->data()), size, static_cast<char*>(copy.get()));
    }
    // The header is read first, and then the whole flatbuffer.
    if (segment.segment_type == SegmentInfo::Type::Program) {
      program = {static_cast<const char*>(copy.get()), size};
    }
    return et::FreeableBuffer(copy.get(), size, nullptr);
  }

  et::Error load_into(size_t offset, size_t size, const SegmentInfo& segment,
                      void* buffer) const override {
    const auto copy = load(offset, size, segment);
    if (copy.ok()) std::memcpy(buffer, copy->data(), size);
    return copy.error();
  }

  et::Result<size_t> size() const override { return file.size(); }

  MmapDataLoader file;
  mutable std::string_view program;

 private:
  mutable std::map<std::pair<size_t, size_t>, Memory> copies_;
};

ProgramFile::ProgramFile(const fs::path& path)
    : loader_(std::make_unique<CopyingLoader>(map_file(path, kProgram))) {
  auto program = et::Program::load(loader_.get(), et::Program::Verification::InternalConsistency);
  AOTI_CHECK(program.ok(), InvalidProgram, path.string(),
             " is damaged, or has a newer format than the installed ExecuTorch reads (",
             et::to_string(program.error()), "). ", kCopyAgain, ", or update ExecuTorch");
  program_ = std::make_unique<et::Program>(std::move(*program));
}

ProgramFile::~ProgramFile() = default;

std::string_view ProgramFile::flatbuffer() const { return loader_->program; }

void ProgramFile::rewrite(std::string_view old_text, std::string_view new_text) {
  new_text.copy(const_cast<char*>(old_text.data()), old_text.size());
}

DataFile::DataFile(const fs::path& path)
    : loader_(std::make_unique<CopyingLoader>(map_file(path, kData))),
      mapped_(read_data(loader_->file, path)),
      map_(read_data(*loader_, path)) {}

DataFile::~DataFile() = default;

}  // namespace executorch_aoti
