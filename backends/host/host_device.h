#pragma once

#include "common/arena.h"
#include "common/device.h"

namespace executorch_aoti {

class HostDevice final : public Device {
 public:
  HostDevice() : Device(std::make_shared<Queue>()) {}

  Place place() const override { return Place::kHost; }
  Memory allocate(size_t bytes) override { return allocate_host(bytes); }
  Memory scratch(size_t bytes) override { return arena_.take(bytes); }
  void copy(const Tensor& to, const Tensor& from) override { copy_on_host(to, from); }
  void fill_zero(void* data, size_t bytes) override;
  std::vector<Tensor> call(CompiledModel& model, const Call& call) override;

 private:
  Arena arena_{allocate_host, allocate_host};
};

}  // namespace executorch_aoti
