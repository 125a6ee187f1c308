#pragma once

#include "common/arena.h"
#include "common/device.h"
#include "common/threads.h"

namespace executorch_aoti {

class HostDevice final : public Device {
 public:
  HostDevice() : Device(std::make_shared<Queue>()) {}

  Place place() const override { return Place::kHost; }
  Memory allocate(size_t bytes) override { return allocate_host(bytes); }
  Memory scratch(size_t bytes) override;
  void copy(const Tensor& to, const Tensor& from) override { copy_on_host(to, from); }
  void fill_zero(void* data, size_t bytes) override;
  std::vector<Tensor> call(CompiledModel& model, const Call& call) override;

  // How many threads are worth waking for this many multiplications, and running tasks on them.
  int threads_for(int64_t multiplications) const;
  void share(int64_t count, int64_t multiplications, const Task& task);

 private:
  // The model's. They are null if it has no OpenMP.
  struct OpenMp {
    int (*get_threads)() = nullptr;
    void (*set_threads)(int) = nullptr;
    OpenMpParallel parallel = nullptr;
  };

  using Clock = std::chrono::steady_clock;

  bool may_use_openmp() const;
  void share_on_openmp(int64_t count, const Task& task);
  void draw_tokens(const Tensor& logits);
  void stamp() override;
  std::vector<Tensor> run(CompiledModel& model, const Call& call);

  std::optional<OpenMp> openmp_;
  bool awaits_a_large_tensor_ = false;
  Clock::time_point crowded_until_, spinning_until_;
  Arena arena_{allocate_host, allocate_host};
};

HostDevice& host();  // In a shim.

}  // namespace executorch_aoti
