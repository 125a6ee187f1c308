#include "common/delegate.h"

#include <executorch/runtime/platform/log.h>

#include <charconv>

#include "common/etensor.h"
#include "common/threads.h"

namespace executorch_aoti {
namespace {

namespace et = executorch::runtime;

thread_local Observer* current_observer = nullptr;

// Runs one step for ExecuTorch, which takes an error code and no exception.
template <class Step>
ErrorCode reporting(Step&& step) {
  try {
    step();
    return ErrorCode::Ok;
  } catch (const std::exception& error) {
    if (current_observer) {
      current_observer->failure = std::current_exception();
    } else {
      ET_LOG(Error, "%s", error.what());
    }
    return code_of(error);
  }
}

std::string spec_value(et::ArrayRef<et::CompileSpec> specs, std::string_view key,
                       const std::string& otherwise) {
  for (const auto& spec : specs) {
    if (spec.key == key) return {static_cast<const char*>(spec.value.buffer), spec.value.nbytes};
  }
  return otherwise;
}

int device_index(et::ArrayRef<et::CompileSpec> specs) {
  if (current_observer && current_observer->device_index) return *current_observer->device_index;
  const std::string target = spec_value(specs, "target_device", "cuda");
  const size_t colon = target.find(':');
  if (colon == target.npos) return 0;
  int index = 0;
  const char* end = target.data() + target.size();
  AOTI_CHECK(std::from_chars(target.data() + colon + 1, end, index).ptr == end, InvalidProgram,
             "the program's target_device, '", target, "', is not of the form cuda:N");
  return index;
}

// Every aarch64 has NEON, and Windows programs use no vectors.
void require_instruction_set([[maybe_unused]] const std::string& name) {
#if defined(__x86_64__) && defined(__linux__)
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  AOTI_CHECK(name != "avx2" || has_avx2, NotSupported,
             "the program uses AVX2, which this processor lacks. Export it on this machine, or "
             "with ATEN_CPU_CAPABILITY=default set. A virtual machine may only be hiding it");
#endif
}

std::string data_file(et::ArrayRef<et::CompileSpec> specs) {
  if (current_observer && !current_observer->data_file.empty()) return current_observer->data_file;
  return spec_value(specs, "data_name", "aoti_cuda_blob") + ".ptd";
}

}  // namespace

void Delegate::observe(Observer* observer) const { current_observer = observer; }

et::Result<et::DelegateHandle*> Delegate::init(et::BackendInitContext& context,
                                               et::FreeableBuffer* processed,
                                               et::ArrayRef<et::CompileSpec> specs) const {
  std::unique_ptr<Executable> executable;
  const ErrorCode status = reporting([&] {
    require_instruction_set(spec_value(specs, "instruction_set", ""));
    const char* method = context.get_method_name();
    std::unique_ptr<Device> device = open_device(device_index(specs));
    device->allows_tf32 = spec_value(specs, "tf32", "") == "on";
    device->threads = current_observer && current_observer->threads ? *current_observer->threads
                                                                    : default_threads();
    executable = std::make_unique<Executable>(
        std::move(device), abi_,
        std::string_view(static_cast<const char*>(processed->data()), processed->size()),
        method ? method : "",
        NamedData(context.get_named_data_map(),
                  current_observer ? current_observer->mapped_data : nullptr, data_file(specs)),
        current_observer ? current_observer->kernel_libraries : std::vector<SharedLibrary>());
    if (current_observer) current_observer->loaded.push_back(executable.get());
  });
  if (status != ErrorCode::Ok) return status;
  processed->Free();
  return executable.release();
}

et::Error Delegate::execute(et::BackendExecutionContext&, et::DelegateHandle* handle,
                            et::Span<et::EValue*> arguments) const {
  return reporting([&] {
    auto& executable = *static_cast<Executable*>(handle);
    const auto view = [&](const executorch::aten::Tensor& tensor) {
      return borrow(tensor, executable.device().locate(tensor.const_data_ptr()));
    };

    // Sizes can be passed between partitions too; the model reads them off its tensors.
    std::vector<executorch::aten::Tensor> tensors;
    for (et::EValue* argument : arguments) {
      if (argument->isTensor()) tensors.push_back(argument->toTensor());
    }
    const size_t input_count = executable.input_count();
    AOTI_CHECK(tensors.size() == input_count + executable.output_count(), InvalidProgram,
               "the compiled model has ", input_count, " inputs and ", executable.output_count(),
               " outputs, but the program passes ", tensors.size(), " tensors");

    Call call;
    call.caller_stream = caller_stream();
    for (size_t i = 0; i < input_count; ++i) {
      const Tensor input = view(tensors[i]);
      call.inputs.push_back({input, input.strides});
    }
    call.destination = [&](size_t index, const Tensor& result) {
      auto& output = tensors[input_count + index];
      resize(output, result.sizes);
      return view(output);
    };
    executable.run(call);
  });
}

void Delegate::destroy(et::DelegateHandle* handle) const {
  delete static_cast<Executable*>(handle);
}

}  // namespace executorch_aoti
