#include <windows.h>

#include <cstring>
#include <vector>

#include "common/failure.h"
#include "common/pe_binding.h"

namespace executorch_aoti {
namespace {

constexpr const char* kDamaged =
    "the compiled model is not a whole 64-bit Windows DLL. Copy or export it again";
constexpr const char* kShimLibrary = "aoti_cuda_shims.dll";
constexpr size_t kMaxNameBytes = 4096;

// A DLL as it lies in its file, addressed as it will be in memory.
class Image {
 public:
  explicit Image(std::string& bytes) : bytes_(bytes) {
    AOTI_CHECK(bytes.rfind("\177ELF", 0) != 0, DelegateInvalidCompatibility,
               "this program was exported for Linux. Export it again for Windows");
    const auto dos = read<IMAGE_DOS_HEADER>(0);
    const auto start = static_cast<uint32_t>(dos.e_lfanew);
    headers_ = read<IMAGE_NT_HEADERS64>(start);
    AOTI_CHECK(dos.e_magic == IMAGE_DOS_SIGNATURE && headers_.Signature == IMAGE_NT_SIGNATURE &&
                   headers_.OptionalHeader.Magic == IMAGE_NT_OPTIONAL_HDR64_MAGIC,
               InvalidProgram, kDamaged);
    const size_t table = size_t{start} + offsetof(IMAGE_NT_HEADERS64, OptionalHeader) +
                         headers_.FileHeader.SizeOfOptionalHeader;
    for (size_t i = 0; i < headers_.FileHeader.NumberOfSections; ++i) {
      const auto section = read<IMAGE_SECTION_HEADER>(table + i * sizeof(IMAGE_SECTION_HEADER));
      require(section.PointerToRawData, section.SizeOfRawData);
      sections_.push_back(section);
    }
  }

  size_t imports() const {
    return headers_.OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress;
  }

  template <class T>
  T get(size_t address) const {
    return read<T>(offset_of(address));
  }

  template <class T>
  void set(size_t address, const T& value) {
    const size_t offset = offset_of(address);
    require(offset, sizeof(T));
    std::memcpy(bytes_.data() + offset, &value, sizeof(T));
  }

  std::string name(size_t address) const {
    const auto text = std::string_view(bytes_).substr(offset_of(address), kMaxNameBytes);
    const size_t length = text.find('\0');
    AOTI_CHECK(length != text.npos, InvalidProgram, kDamaged);
    return std::string(text.substr(0, length));
  }

 private:
  void require(size_t offset, size_t size) const {
    AOTI_CHECK(offset <= bytes_.size() && size <= bytes_.size() - offset, InvalidProgram, kDamaged);
  }

  template <class T>
  T read(size_t offset) const {
    require(offset, sizeof(T));
    T value;
    std::memcpy(&value, bytes_.data() + offset, sizeof(T));
    return value;
  }

  size_t offset_of(size_t address) const {
    for (const auto& section : sections_) {
      if (address >= section.VirtualAddress &&
          address - section.VirtualAddress < section.SizeOfRawData) {
        return section.PointerToRawData + (address - section.VirtualAddress);
      }
    }
    AOTI_FAIL(InvalidProgram, kDamaged);
  }

  std::string& bytes_;
  IMAGE_NT_HEADERS64 headers_;
  std::vector<IMAGE_SECTION_HEADER> sections_;
};

// Fills in one library's address table, and appends to `missing` the names that `bind` lacks.
void bind_library(Image& image, const IMAGE_IMPORT_DESCRIPTOR& library,
                  const SharedLibrary::Binder& bind, std::string& missing) {
  const size_t names = library.OriginalFirstThunk ? library.OriginalFirstThunk : library.FirstThunk;
  for (size_t at = 0; const auto entry = image.get<uint64_t>(names + at); at += sizeof(uint64_t)) {
    AOTI_CHECK(!IMAGE_SNAP_BY_ORDINAL64(entry), NotSupported,
               "the compiled model imports a shim by ordinal. Link it to an import library that "
               "goes by name");
    const std::string name = image.name(entry + offsetof(IMAGE_IMPORT_BY_NAME, Name));
    void* const address = bind(name);
    if (!address) missing += (missing.empty() ? "" : ", ") + name;
    image.set(library.FirstThunk + at, address);
  }
}

}  // namespace

std::vector<std::string> bind_pe_imports(std::string& bytes, const SharedLibrary::Binder& bind) {
  Image image(bytes);
  if (!image.imports()) return {};
  std::vector<std::string> others;
  std::string missing;
  size_t kept = image.imports();
  for (size_t at = kept;; at += sizeof(IMAGE_IMPORT_DESCRIPTOR)) {
    const auto library = image.get<IMAGE_IMPORT_DESCRIPTOR>(at);
    if (library.Name && _stricmp(image.name(library.Name).c_str(), kShimLibrary) == 0) {
      bind_library(image, library, bind, missing);
      continue;
    }
    image.set(kept, library);
    kept += sizeof(library);
    if (!library.Name) break;
    others.push_back(image.name(library.Name));
  }
  AOTI_CHECK(missing.empty(), NotSupported,
             "the compiled model calls functions that this backend lacks: ", missing);
  return others;
}

}  // namespace executorch_aoti
