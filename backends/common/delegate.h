#pragma once

#include <executorch/runtime/backend/interface.h>

#include "common/contract.h"
#include "common/executable.h"

namespace executorch_aoti {

using contract::kCudaBackendId;
using contract::kHostBackendId;
using contract::kStockBackendId;

// As long as the stock id, so that a module can rewrite a loaded program to reach our delegate
// even if ExecuTorch's own has taken that id.
inline constexpr char kPrivateStockBackendId[] = "StockOnAoti";
static_assert(sizeof(kStockBackendId) == sizeof(kPrivateStockBackendId));

// Lets a module see through ExecuTorch, which passes on neither handles nor messages.
struct Observer {
  std::optional<int> device_index;              // Overrides the program's own choice.
  std::string data_file;                        // Overrides the name used in messages.
  const NamedData::Map* mapped_data = nullptr;  // The .ptd, for reading weights with no copy.
  std::optional<int> threads;
  std::vector<SharedLibrary> kernel_libraries;
  std::vector<Executable*> loaded;
  std::exception_ptr failure;
};

// The life cycle that both backends share.
class Delegate : public executorch::runtime::BackendInterface {
 public:
  explicit Delegate(const Abi& abi) : abi_(abi) {}

  // Sets the calling thread's observer, or none. With one, failures go to it and not to the log.
  virtual void observe(Observer* observer) const;

  // Copies a GPU tensor to the host, for methods whose other operators run there.
  virtual Tensor download(const Tensor& tensor, void*) const { return tensor; }

  bool is_available() const override { return true; }

  executorch::runtime::Result<executorch::runtime::DelegateHandle*> init(
      executorch::runtime::BackendInitContext& context,
      executorch::runtime::FreeableBuffer* processed,
      executorch::runtime::ArrayRef<executorch::runtime::CompileSpec> specs) const final;

  executorch::runtime::Error execute(
      executorch::runtime::BackendExecutionContext& context,
      executorch::runtime::DelegateHandle* handle,
      executorch::runtime::Span<executorch::runtime::EValue*> arguments) const final;

  void destroy(executorch::runtime::DelegateHandle* handle) const final;

 protected:
  virtual std::unique_ptr<Device> open_device(int index) const = 0;

  // The stream that ExecuTorch's own copies of the arguments ran on.
  virtual void* caller_stream() const { return nullptr; }

 private:
  const Abi& abi_;
};

}  // namespace executorch_aoti
