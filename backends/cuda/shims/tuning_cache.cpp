#include "cuda/shims/tuning_cache.h"

#include <executorch_aoti/cuda_platform.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>

#include "common/shim.h"

namespace executorch_aoti::cuda {
namespace {

namespace fs = std::filesystem;

constexpr char kFormat[] = "tuning-1";  // A new one is due when a family's order changes.
constexpr uintmax_t kLargestFile = 8 << 20;

fs::path variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

// Empty where nothing is to be kept.
fs::path cache_folder() {
  if (const char* chosen = std::getenv("EXECUTORCH_AOTI_CACHE")) return chosen;
  for (const fs::path& base :
       {variable("XDG_CACHE_HOME"), variable("LOCALAPPDATA"), variable("HOME") / ".cache"}) {
    if (base.is_absolute()) return base / "executorch_aoti";
  }
  return {};
}

size_t hash_of(const std::string& text) { return std::hash<std::string>()(text); }

struct Cache {
  Cache() {
    const fs::path folder = cache_folder();
    if (folder.empty()) return;
    cudaDeviceProp gpu;
    EXECUTORCH_AOTI_CUDA_CHECK(cudaGetDeviceProperties(&gpu, device().index()));
    file = folder / kFormat /
           concat(hash_of(concat(gpu.name, ' ', gpu.multiProcessorCount, ' ', device().driver())));
    std::error_code unreadable;
    if (fs::file_size(file, unreadable) > kLargestFile) {
      fs::remove(file, unreadable);
      return;
    }
    std::ifstream lines(file);
    for (std::string line; std::getline(lines, line);) {
      std::istringstream fields(line);
      size_t key = 0;
      if (Choice choice{}; fields >> key >> choice.family >> choice.rank) choices[key] = choice;
    }
  }

  fs::path file;
  std::map<size_t, Choice> choices;
};

std::mutex mutex;

Cache& cache() {
  static auto& by_gpu = *new std::map<int, Cache>;
  return by_gpu[device().index()];
}

}  // namespace

std::optional<Choice> recall(const Shape& key) {
  const std::lock_guard lock(mutex);
  const auto found = cache().choices.find(hash_of(to_string(key)));
  return found == cache().choices.end() ? std::nullopt : std::optional(found->second);
}

void remember(const Shape& key, Choice choice) {
  const std::lock_guard lock(mutex);
  const size_t hash = hash_of(to_string(key));
  cache().choices[hash] = choice;
  if (cache().file.empty()) return;
  std::error_code unwritable;
  fs::create_directories(cache().file.parent_path(), unwritable);
  // One write, which starts a line of its own whatever came before.
  std::ofstream(cache().file, std::ios::app)
      << concat('\n', hash, ' ', choice.family, ' ', choice.rank);
}

}  // namespace executorch_aoti::cuda
