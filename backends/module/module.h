#pragma once

#include <mutex>

#include "module/method.h"
#include "module/program_file.h"

namespace executorch_aoti {

// A program with its data, loaded whole, for Python and the runner. Any thread may call it.
class Module {
 public:
  // What became of the calls that were queued between two waits. They fail together, since each
  // may have used what another wrote to the model's buffers.
  struct Batch {
    std::exception_ptr failure;
  };

  // Nobody may read the outputs until wait(batch) has returned.
  struct Queued {
    std::vector<Value> outputs;
    std::shared_ptr<Batch> batch;
  };

  // Without `data`, looks beside the program. Without `gpu`, uses the one that the program names.
  // `libraries` hold the kernels of its custom operators. `threads` bounds its work on the host.
  Module(const std::filesystem::path& path, std::optional<std::filesystem::path> data,
         std::optional<int> gpu, const std::vector<std::filesystem::path>& libraries = {},
         std::optional<int> threads = std::nullopt);

  std::vector<std::string> method_names() const;
  const std::vector<Method::Parameter>& parameters(const std::string& method);
  std::string_view signature(const std::string& method) { return find(method).signature(); }
  std::vector<Value> run(const std::string& method, std::vector<Value> inputs,
                         void* caller_stream = nullptr);
  Queued queue(const std::string& method, std::vector<Value> inputs, void* caller_stream);

  // For the engine, whose methods are each one call of our delegate.
  Executable& executable(const std::string& method);

  // One call, step by step.
  Timeline profile(const std::string& method, std::vector<Value> inputs, void* caller_stream);

  // A copy of a host tensor, in the memory that calls read fastest.
  Tensor pinned(const Tensor& like);

  void reset();
  void seed(uint64_t seed);

  // Until no work is queued. Raises a fault that a queued call has left.
  void wait();

  // Raises the batch's failure, however often it has been raised before.
  void wait(const std::shared_ptr<Batch>& batch);

  // Ours, under the ids that the program was exported for.
  const std::vector<std::string>& backends() const { return backends_; }
  std::optional<int> gpu() const { return gpu_; }

 private:
  Method& find(const std::string& name);
  void finish();

  std::mutex mutex_;
  ProgramFile program_;
  std::vector<MethodOutline> outlines_;
  std::optional<DataFile> data_;
  std::map<std::string, Method> methods_;
  std::vector<std::string> backends_;
  std::optional<int> gpu_;
  std::shared_ptr<Batch> batch_;  // Null while no call is queued.
};

}  // namespace executorch_aoti
