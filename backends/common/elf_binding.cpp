#include "common/elf_binding.h"

#include <elf.h>

#include <cstring>

#include "common/failure.h"

namespace executorch_aoti {
namespace {

#if defined(__aarch64__)
constexpr uint16_t kMachine = EM_AARCH64;
#else
constexpr uint16_t kMachine = EM_X86_64;
#endif

constexpr const char* kDamaged = "the compiled model inside the .pte is damaged. Export it again";

class Image {
 public:
  Image(char* data, size_t size) : data_(data), size_(size) {}

  char* range(uint64_t offset, uint64_t size) const {
    AOTI_CHECK(offset <= size_ && size <= size_ - offset, InvalidProgram, kDamaged);
    return data_ + offset;
  }

  template <class T>
  T read(uint64_t table, uint64_t index = 0) const {
    T value;
    std::memcpy(&value, range(table, (index + 1) * sizeof(T)) + index * sizeof(T), sizeof(T));
    return value;
  }

 private:
  char* data_;
  size_t size_;
};

bool starts_with(const std::string& text, const char* prefix) { return text.rfind(prefix, 0) == 0; }

// Returns the shims that stay unbound.
std::string bind_table(const Image& image, const Elf64_Shdr& table, const Elf64_Shdr& strings,
                       const SharedLibrary::Binder& bind) {
  const char* names = image.range(strings.sh_offset, strings.sh_size);
  char* symbols = image.range(table.sh_offset, table.sh_size);
  std::string missing;
  for (size_t i = 1; i < table.sh_size / sizeof(Elf64_Sym); ++i) {
    auto symbol = image.read<Elf64_Sym>(table.sh_offset, i);
    AOTI_CHECK(symbol.st_name < strings.sh_size, InvalidProgram, kDamaged);
    const char* start = names + symbol.st_name;
    const std::string name(start, strnlen(start, strings.sh_size - symbol.st_name));
    if (symbol.st_shndx != SHN_UNDEF) {
      if (starts_with(name, "AOTInductor") || ELF64_ST_BIND(symbol.st_info) == STB_LOCAL) continue;
    } else if (void* address = bind(name)) {
      symbol.st_shndx = SHN_ABS;
      symbol.st_value = reinterpret_cast<uintptr_t>(address);
    } else {
      if (starts_with(name, "aoti_torch_")) missing += (missing.empty() ? "" : ", ") + name;
      continue;
    }
    symbol.st_info = ELF64_ST_INFO(STB_GLOBAL, ELF64_ST_TYPE(symbol.st_info));
    symbol.st_other = (symbol.st_other & ~0x3) | STV_HIDDEN;
    std::memcpy(symbols + i * sizeof(symbol), &symbol, sizeof(symbol));
  }
  return missing;
}

}  // namespace

void bind_elf_imports(char* data, size_t size, const SharedLibrary::Binder& bind) {
  AOTI_CHECK(size < 2 || std::memcmp(data, "MZ", 2) != 0, DelegateInvalidCompatibility,
             "this program was exported for Windows. Export it for Linux");
  const Image image(data, size);
  const auto header = image.read<Elf64_Ehdr>(0);
  AOTI_CHECK(
      std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_ident[EI_CLASS] == ELFCLASS64,
      InvalidProgram, kDamaged);
  AOTI_CHECK(header.e_machine == kMachine, DelegateInvalidCompatibility,
             "this program was compiled for another kind of CPU. Export it on one like this");
  for (size_t i = 0; i < header.e_shnum; ++i) {
    const auto section = image.read<Elf64_Shdr>(header.e_shoff, i);
    if (section.sh_type != SHT_DYNSYM) continue;
    const std::string missing =
        bind_table(image, section, image.read<Elf64_Shdr>(header.e_shoff, section.sh_link), bind);
    AOTI_CHECK(missing.empty(), NotSupported,
               "the model calls operators that this build lacks: ", missing,
               ". Export it with executorch_aoti.export on this installation");
    return;
  }
  AOTI_FAIL(InvalidProgram, kDamaged);
}

}  // namespace executorch_aoti
