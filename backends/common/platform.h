// What differs by operating system. platform_linux.cpp and platform_windows.cpp implement it.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace executorch_aoti {

class SharedLibrary {
 public:
  // The address for one of a model's imports, or null to leave it to the system's loader.
  using Binder = std::function<void*(const std::string& name)>;

  // Loads a private copy of a compiled model, and leaves no file behind. Fails, naming them, if
  // any aoti_torch_* imports stay unbound. The copy is unloaded with the result.
  static SharedLibrary from_memory(std::string_view image, const Binder& bind);

  // Loads a library by file name, looking first where this package and its neighbours keep theirs.
  // It stays loaded for good. Fails with the system's reason.
  static SharedLibrary open(const std::string& file_name);

  // Loads that very file, for good. Fails with the system's reason.
  static SharedLibrary open_file(const std::filesystem::path& path);

  // For a library that later loads others by name, which Windows would look for only on PATH and
  // beside the program: loads those whose names start so, from its folder or else our neighbours'.
  void preload(std::string_view prefix) const;

  // Null if there is no such symbol.
  void* find(const char* symbol) const;

 private:
  explicit SharedLibrary(std::shared_ptr<void> handle) : handle_(std::move(handle)) {}

  std::shared_ptr<void> handle_;
};

// The file of a library that CMake calls `name`: libname.so or name.dll.
std::string library_file_name(const std::string& name);

// Whether a library whose file name contains `part` is in this process, initialised or not.
bool is_library_loaded(const std::string& part);

// A symbol that the program, or a library that it links, exports. Null if there is none.
void* find_in_process(const char* symbol);

// Advises the system that a large block of fresh memory is about to be filled.
void prefer_large_pages(void* data, size_t bytes);

int64_t process_id();

// How many cores this process may keep busy, by its affinity and its container's quota.
int usable_cores();

inline bool is_python_process() { return find_in_process("Py_IsInitialized") != nullptr; }

}  // namespace executorch_aoti
