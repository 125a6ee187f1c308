// Runs the platform layer, one step for each pair of arguments, and prints what happened.
#include <windows.h>

#include <fstream>
#include <iostream>
#include <iterator>
#include <vector>

#include "common/failure.h"
#include "common/platform.h"

using executorch_aoti::SharedLibrary;

namespace {

void* bind_shim(const std::string& name) {
  if (name == "aoti_torch_dtype_float32") return reinterpret_cast<void*>(+[] { return 6; });
  if (name == "aoti_torch_dtype_int64") return reinterpret_cast<void*>(+[] { return 4; });
  return nullptr;
}

int run(const SharedLibrary& library) { return reinterpret_cast<int (*)()>(library.find("run"))(); }

SharedLibrary load(const std::string& file) {
  std::ifstream stream(file, std::ios::binary);
  const std::string image(std::istreambuf_iterator<char>(stream), {});
  return SharedLibrary::from_memory(image, bind_shim);
}

DWORD handles_after(int loads, const std::string& file) {
  for (int i = 0; i < loads; ++i) run(load(file));
  // Handles are numbered from the lowest free one, so a leak shows in the next.
  HANDLE next = CreateEventW(nullptr, false, false, nullptr);
  CloseHandle(next);
  return HandleToULong(next);
}

}  // namespace

extern "C" __declspec(dllexport) int drive(int count, char** arguments) {
  std::vector<SharedLibrary> kept;
  for (int i = 1; i + 1 < count; i += 2) {
    const std::string step = arguments[i], name = arguments[i + 1];
    try {
      if (step == "load") std::cout << run(kept.emplace_back(load(name)));
      if (step == "again") std::cout << run(kept.at(std::stoi(name)));
      if (step == "open") std::cout << run(SharedLibrary::open(name));
      if (step == "preload") SharedLibrary::open(name).preload("part_");
      if (step == "loaded") std::cout << executorch_aoti::is_library_loaded(name);
      if (step == "python") std::cout << executorch_aoti::is_python_process();
      if (step == "leaks") {
        const DWORD before = handles_after(1, name);
        std::cout << handles_after(200, name) - before;
      }
      if (step == "die") TerminateProcess(GetCurrentProcess(), 0);
    } catch (const executorch_aoti::Failure& failure) {
      std::cout << "failure: " << failure.what();
    }
    std::cout << std::endl;
  }
  return 0;
}

int main(int count, char** arguments) { return drive(count, arguments); }
