#include "common/delegate.h"
#include "common/export.h"
#include "host/host_device.h"
#include "host/shims.h"

namespace executorch_aoti {
namespace {

class HostDelegate final : public Delegate {
 public:
  HostDelegate() : Delegate(host_abi()) {}

 private:
  std::unique_ptr<Device> open_device(int) const override { return std::make_unique<HostDevice>(); }
};

// The registry keeps the pointer for the life of the process.
const auto registered = executorch::runtime::register_backend({kHostBackendId, new HostDelegate});

}  // namespace
}  // namespace executorch_aoti

// For the exporter, which needs no Python extension.
extern "C" AOTI_EXPORT uint64_t executorch_aoti_checksum(const char* data, size_t size) {
  return executorch_aoti::checksum_of({data, size}, executorch_aoti::default_threads());
}

// Referring to this keeps a linker from dropping the library as unused. Zero if it registered.
extern "C" AOTI_EXPORT int executorch_aoti_host_anchor() {
  return static_cast<int>(executorch_aoti::registered);
}
