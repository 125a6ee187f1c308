#include <windows.h>
// After windows.h, which it needs.
#include <psapi.h>

#include <algorithm>
#include <bitset>
#include <chrono>
#include <filesystem>
#include <mutex>
#include <random>
#include <system_error>
#include <vector>

#include "common/contract.h"
#include "common/failure.h"
#include "common/pe_binding.h"
#include "common/platform.h"

namespace executorch_aoti {
namespace {

namespace fs = std::filesystem;

constexpr DWORD kLongestPath = 32768;
constexpr const char* kFilePrefix = "executorch-aoti-";

std::string last_error() {
  const auto code = static_cast<int>(GetLastError());
  return concat(std::system_category().message(code), " (error ", code, ")");
}

// fs::path::string() throws for a name that the ANSI code page cannot spell.
std::string utf8(const fs::path& path) {
  const auto text = path.u8string();
  return {text.begin(), text.end()};
}

fs::path file_of(HMODULE module) {
  std::wstring path(kLongestPath, L'\0');
  path.resize(GetModuleFileNameW(module, path.data(), kLongestPath));
  return path;
}

std::vector<HMODULE> loaded_modules() {
  std::vector<HMODULE> modules;
  for (DWORD room = 0, needed = 256 * sizeof(HMODULE); needed > room;) {
    room = needed;
    modules.resize(room / sizeof(HMODULE));
    AOTI_CHECK(K32EnumProcessModules(GetCurrentProcess(), modules.data(), room, &needed), Internal,
               "could not list this process's libraries: ", last_error());
    modules.resize(std::min(room, needed) / sizeof(HMODULE));
  }
  return modules;
}

// What a run path does on Linux: this package's folder, then its neighbours in site-packages.
std::vector<fs::path> library_folders() {
  HMODULE self = nullptr;
  GetModuleHandleExW(
      GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
      reinterpret_cast<LPCWSTR>(&library_folders), &self);
  const fs::path own = file_of(self).parent_path();
  // The Python extension lies at the top of the package, and all else one folder down.
  const fs::path package = file_of(self).extension() == ".pyd" ? own : own.parent_path();
  std::vector<fs::path> folders{own, package / "lib"};
  for (const char* neighbour : contract::kWindowsNeighbours) {
    folders.push_back(package.parent_path() / neighbour);
  }
  std::wstring toolkit(kLongestPath, L'\0');
  toolkit.resize(GetEnvironmentVariableW(L"CUDA_PATH", toolkit.data(), kLongestPath));
  if (!toolkit.empty()) {
    for (const char* folder : contract::kWindowsToolkitFolders) {
      folders.push_back(fs::path(toolkit) / folder);
    }
  }
  return folders;
}

// Never looks in the working directory or on PATH, where anyone may have put a DLL.
HMODULE load(const fs::path& file) {
  static std::once_flag added;
  std::call_once(added, [] {
    // A folder that does not exist is refused, which is as good as skipping it.
    for (fs::path& folder : library_folders()) AddDllDirectory(folder.make_preferred().c_str());
  });
  DWORD mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode);  // a bad DLL is an error, not a dialog box
  HMODULE module = LoadLibraryExW(file.c_str(), nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  const DWORD error = GetLastError();
  SetThreadErrorMode(mode, nullptr);
  SetLastError(error);
  return module;
}

// A process that was killed could not remove its files. Windows refuses to remove one that is
// loaded, and the age spares one that is about to be.
void remove_abandoned_files(const fs::path& folder) {
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::error_code ignored;
  for (fs::directory_iterator each(folder, ignored), end; each != end; each.increment(ignored)) {
    const fs::path& file = each->path();
    if (utf8(file.filename()).starts_with(kFilePrefix) && file.extension() == ".dll" &&
        fs::last_write_time(file, ignored) < long_ago) {
      fs::remove(file, ignored);
    }
  }
}

// Windows loads a DLL only from a file, and keeps the file for as long as it is loaded.
class LoadedFile {
 public:
  LoadedFile() = default;
  LoadedFile(const LoadedFile&) = delete;
  ~LoadedFile() {
    if (module_) FreeLibrary(module_);
    if (!path_.empty()) DeleteFileW(path_.c_str());
  }

  HMODULE write_and_load(std::string_view image) {
    write(image);
    module_ = load(path_);
    AOTI_CHECK(module_, DelegateInvalidCompatibility,
               "the compiled model cannot be loaded here: ", last_error(),
               ". `buildkit check MODEL.pte` lists what it needs");
    return module_;
  }

 private:
  void write(std::string_view bytes) {
    std::error_code error;
    const fs::path folder = fs::temp_directory_path(error);
    AOTI_CHECK(!error, AccessFailed, "there is no temporary folder. Set TMP to a writable one");
    static std::once_flag swept;
    std::call_once(swept, remove_abandoned_files, folder);

    std::random_device random;
    const fs::path path = folder / concat(kFilePrefix, std::hex, random(), '-', random(), ".dll");
    HANDLE created = CreateFileW(path.c_str(), GENERIC_WRITE, 0, nullptr, CREATE_NEW,
                                 FILE_ATTRIBUTE_TEMPORARY, nullptr);
    AOTI_CHECK(created != INVALID_HANDLE_VALUE, AccessFailed, "could not create ", utf8(path), ": ",
               last_error(), ". Set TMP to a writable folder");
    const std::unique_ptr<void, decltype(&CloseHandle)> file(created, CloseHandle);
    path_ = path;
    for (DWORD written = 0; !bytes.empty(); bytes.remove_prefix(written)) {
      const auto size = static_cast<DWORD>(std::min<size_t>(bytes.size(), 1 << 30));
      AOTI_CHECK(WriteFile(file.get(), bytes.data(), size, &written, nullptr), AccessFailed,
                 "could not write ", utf8(path), ": ", last_error());
    }
  }

  fs::path path_;
  HMODULE module_ = nullptr;
};

}  // namespace

SharedLibrary SharedLibrary::from_memory(std::string_view image, const Binder& bind) {
  std::string bound(image);
  for (const std::string& needed : bind_pe_imports(bound, bind)) {
    // Left to itself, Windows would not say which one is missing.
    AOTI_CHECK(load(needed), DelegateInvalidCompatibility, "the compiled model needs ", needed,
               ": ", last_error());
  }
  const auto file = std::make_shared<LoadedFile>();
  return SharedLibrary({file, file->write_and_load(bound)});
}

SharedLibrary SharedLibrary::open(const std::string& file_name) {
  HMODULE module = load(file_name);
  AOTI_CHECK(module, NotFound, file_name, ": ", last_error());
  return SharedLibrary({module, [](void*) {}});
}

SharedLibrary SharedLibrary::open_file(const fs::path& path) {
  HMODULE module = load(fs::absolute(path).make_preferred());
  AOTI_CHECK(module, NotFound, last_error());
  return SharedLibrary({module, [](void*) {}});
}

void SharedLibrary::preload(std::string_view prefix) const {
  std::vector<fs::path> folders = library_folders();
  folders.insert(folders.begin(), file_of(static_cast<HMODULE>(handle_.get())).parent_path());
  std::error_code ignored;
  for (const fs::path& folder : folders) {
    for (fs::directory_iterator each(folder, ignored), end; each != end; each.increment(ignored)) {
      const fs::path name = each->path().filename();
      if (utf8(name).starts_with(prefix) && name.extension() == ".dll" &&
          !GetModuleHandleW(name.c_str())) {
        load(fs::path(each->path()).make_preferred());  // If it fails, its user will say so.
      }
    }
  }
}

void* SharedLibrary::find(const char* symbol) const {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_.get()), symbol));
}

std::string library_file_name(const std::string& name) { return name + ".dll"; }

bool is_library_loaded(const std::string& part) {
  return std::ranges::any_of(loaded_modules(), [&](HMODULE module) {
    return utf8(file_of(module).filename()).find(part) != std::string::npos;
  });
}

void prefer_large_pages(void*, size_t) {}  // They need a privilege here.

int64_t process_id() { return GetCurrentProcessId(); }

int usable_cores() {
  DWORD_PTR allowed = 0, present = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present);
  // There is no mask for a process whose threads are in several groups of processors.
  return static_cast<int>(allowed ? std::bitset<64>(allowed).count()
                                  : GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
}

void* find_in_process(const char* symbol) {
  for (HMODULE module : loaded_modules()) {
    if (const auto address = GetProcAddress(module, symbol))
      return reinterpret_cast<void*>(address);
  }
  return nullptr;
}

}  // namespace executorch_aoti
