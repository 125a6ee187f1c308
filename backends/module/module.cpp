#include "module/module.h"

#include <executorch/runtime/platform/runtime.h>

#include <algorithm>
#include <utility>

#include "common/failure.h"

namespace executorch_aoti {
namespace {

namespace fs = std::filesystem;

const fs::path& with_runtime(const fs::path& path) {
  static std::once_flag once;
  std::call_once(once, executorch::runtime::runtime_init);
  return path;
}

// The .ptd beside a program or, if none is there, the one that should be.
fs::path data_path_for(const fs::path& program, const std::vector<MethodOutline>& outlines) {
  std::vector<fs::path> candidates{fs::path(program).replace_extension(".ptd")};
  for (const MethodOutline& outline : outlines) {
    for (const auto& [id, data_name] : outline.partitions) {
      const bool stock = id == kStockBackendId;
      if (!stock && data_name.empty()) continue;
      const fs::path name = concat(data_name.empty() ? "aoti_cuda_blob" : data_name, ".ptd");
      // A pair of ours may have been renamed together; a stock .ptd keeps the name that it was
      // given.
      candidates.insert(stock ? candidates.begin() : candidates.end(),
                        program.parent_path() / name.filename());
    }
  }
  const auto found = std::find_if(candidates.begin(), candidates.end(),
                                  [](const fs::path& path) { return fs::exists(path); });
  return found == candidates.end() ? candidates.front() : *found;
}

SharedLibrary open_kernels(const fs::path& path) {
  try {
    return SharedLibrary::open_file(path);
  } catch (const Failure& failure) {
    AOTI_FAIL(NotFound, "the library ", path.string(), " cannot be loaded: ", failure.what(),
              ". Check the path, or compile it again for this machine");
  }
}

}  // namespace

Module::Module(const fs::path& path, std::optional<fs::path> data, std::optional<int> gpu,
               const std::vector<fs::path>& libraries, std::optional<int> threads)
    : program_(with_runtime(path)), outlines_(read_outlines(program_.flatbuffer())) {
  const fs::path data_path = data ? *data : data_path_for(path, outlines_);
  if (data || fs::exists(data_path)) data_.emplace(data_path);

  for (const MethodOutline& outline : outlines_) {
    for (const auto& partition : outline.partitions) {
      const std::string id(partition.backend_id);
      if (id == kStockBackendId) program_.rewrite(partition.backend_id, kPrivateStockBackendId);
      const bool ours = id == kStockBackendId || id == kCudaBackendId || id == kHostBackendId;
      if (ours && !std::count(backends_.begin(), backends_.end(), id)) backends_.push_back(id);
    }
  }

  Observer observer;
  observer.device_index = gpu;
  observer.threads = threads;
  if (data_) observer.mapped_data = &data_->mapped();
  observer.data_file = data_path.string();
  for (const fs::path& each : libraries) observer.kernel_libraries.push_back(open_kernels(each));
  for (const MethodOutline& outline : outlines_) {
    const auto [entry, added] =
        methods_.try_emplace(std::string(outline.name), program_.program(), outline,
                             data_ ? &data_->map() : nullptr, observer);
    for (const Executable* executable : entry->second.executables()) {
      if (executable->device().place() == Place::kCuda) gpu_ = executable->device().index();
    }
  }
}

std::vector<std::string> Module::method_names() const {
  std::vector<std::string> names;
  for (const MethodOutline& outline : outlines_) names.emplace_back(outline.name);
  return names;
}

Method& Module::find(const std::string& name) {
  const auto found = methods_.find(name);
  if (found != methods_.end()) return found->second;
  std::string known;
  for (const std::string& each : method_names()) known += (known.empty() ? "" : ", ") + each;
  AOTI_FAIL(InvalidArgument, "the program has no method '", name, "'. It has: ", known);
}

const std::vector<Method::Parameter>& Module::parameters(const std::string& method) {
  return find(method).parameters();
}

Executable& Module::executable(const std::string& name) {
  Method& method = find(name);
  AOTI_CHECK(
      method.can_queue(), InvalidArgument, "'", name,
      "' does not run wholly on this delegate. Export it with `buildkit export hf:NAME DIR`");
  return *method.executables()[0];
}

std::vector<Value> Module::run(const std::string& method, std::vector<Value> inputs,
                               void* caller_stream) {
  const std::lock_guard lock(mutex_);
  if (batch_) finish();
  return find(method).run(std::move(inputs), caller_stream);
}

Module::Queued Module::queue(const std::string& name, std::vector<Value> inputs,
                             void* caller_stream) {
  const std::lock_guard lock(mutex_);
  Method& method = find(name);
  if (batch_ && !method.can_queue()) finish();
  if (!batch_) batch_ = std::make_shared<Batch>();
  return {method.run(std::move(inputs), caller_stream, true), batch_};
}

Timeline Module::profile(const std::string& name, std::vector<Value> inputs, void* caller_stream) {
  const std::lock_guard lock(mutex_);
  if (batch_) finish();
  Method& method = find(name);
  const std::vector<Executable*>& executables = method.executables();
  const auto record_in = [&](Timeline* timeline) {
    for (Executable* executable : executables) executable->device().timeline = timeline;
  };
  Timeline timeline;
  const std::shared_ptr<void> recording(nullptr, [&](void*) { record_in(nullptr); });
  record_in(&timeline);
  method.run(std::move(inputs), caller_stream);
  return timeline;
}

Tensor Module::pinned(const Tensor& like) {
  AOTI_CHECK(like.place == Place::kHost, InvalidArgument,
             "a tensor on the GPU needs no pinning. Pass it as it is");
  const std::lock_guard lock(mutex_);
  const auto allocate = [&](size_t bytes) {
    for (auto& [name, method] : methods_) {
      for (Executable* executable : method.executables()) {
        if (executable->device().place() == Place::kCuda)
          return executable->device().allocate_input(bytes);
      }
    }
    return allocate_host(bytes);
  };
  Tensor copy =
      make_tensor(like.sizes, contiguous_strides(like.sizes), like.dtype, Place::kHost, allocate);
  copy_on_host(copy, like);
  return copy;
}

void Module::finish() {
  const std::shared_ptr<Batch> batch = std::exchange(batch_, nullptr);
  try {
    for (auto& [name, method] : methods_) method.wait();
  } catch (const std::exception&) {
    if (batch) batch->failure = std::current_exception();
    throw;
  }
}

void Module::wait() {
  const std::lock_guard lock(mutex_);
  finish();
}

void Module::wait(const std::shared_ptr<Batch>& batch) {
  const std::lock_guard lock(mutex_);
  if (batch == batch_) finish();
  if (batch->failure) std::rethrow_exception(batch->failure);
}

void Module::reset() {
  const std::lock_guard lock(mutex_);
  try {
    if (batch_) finish();
  } catch (const Failure&) {
    // The batch keeps it for those who wait, and what it spoiled is restored next.
  }
  for (auto& [name, method] : methods_) method.reset();
  for (auto& [name, method] : methods_) method.wait();
}

void Module::seed(uint64_t seed) {
  const std::lock_guard lock(mutex_);
  for (auto& [name, method] : methods_) {
    for (Executable* executable : method.executables()) executable->seed(seed);
  }
}

}  // namespace executorch_aoti
