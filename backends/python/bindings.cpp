// executorch_aoti._native. Tensors cross as DLPack; the Python package knows the frameworks.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "common/failure.h"
#include "module/backends.h"
#include "module/module.h"
#include "python/engine_bindings.h"
#include "python/utf8_paths.h"

namespace executorch_aoti {
namespace {

namespace nb = nanobind;
using Code = nb::dlpack::dtype_code;

constexpr std::pair<DType, Code> kCodes[] = {
    {DType::k_float32, Code::Float},      {DType::k_bfloat16, Code::Bfloat},
    {DType::k_int64, Code::Int},          {DType::k_float16, Code::Float},
    {DType::k_float64, Code::Float},      {DType::k_bool, Code::Bool},
    {DType::k_int8, Code::Int},           {DType::k_int16, Code::Int},
    {DType::k_int32, Code::Int},          {DType::k_uint8, Code::UInt},
    {DType::k_uint16, Code::UInt},        {DType::k_uint32, Code::UInt},
    {DType::k_uint64, Code::UInt},        {DType::k_complex64, Code::Complex},
    {DType::k_complex128, Code::Complex},
};

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  for (const auto& [known, code] : kCodes) {
    if (known == dtype) {
      return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
    }
  }
  AOTI_FAIL(NotSupported, "a tensor of ", name_of(dtype), " cannot be returned to Python");
}

Tensor borrow(const nb::ndarray<nb::ro>& array, size_t index, std::optional<int> gpu) {
  const auto known = std::find_if(std::begin(kCodes), std::end(kCodes), [&](const auto& each) {
    return dlpack_dtype(each.first) == array.dtype();
  });
  AOTI_CHECK(known != std::end(kCodes), InvalidArgument, "input ", index,
             " has a dtype that is not supported. Convert it first");
  const int device = array.device_type();
  const bool on_gpu = device == nb::device::cuda::value;
  AOTI_CHECK(on_gpu || device == nb::device::cpu::value || device == nb::device::cuda_host::value,
             InvalidArgument, "input ", index, " is on neither the CPU nor a CUDA GPU. Move it");
  AOTI_CHECK(!on_gpu || !gpu || array.device_id() == *gpu, InvalidArgument, "input ", index,
             " is on cuda:", array.device_id(), ", but the module is on cuda:", *gpu,
             ". Move it, or load with device=");
  // Not through Tensor::borrow, since NumPy's strides can be negative.
  Tensor tensor;
  tensor.storage = Memory(Memory(), const_cast<void*>(array.data()));
  tensor.sizes.assign(array.shape_ptr(), array.shape_ptr() + array.ndim());
  tensor.strides.assign(array.stride_ptr(), array.stride_ptr() + array.ndim());
  tensor.dtype = known->first;
  tensor.place = on_gpu ? Place::kCuda : Place::kHost;
  return tensor;
}

nb::object to_dlpack(const Tensor& tensor, std::optional<int> gpu) {
  auto storage = std::make_unique<Memory>(tensor.storage);
  const nb::capsule owner(storage.get(),
                          [](void* held) noexcept { delete static_cast<Memory*>(held); });
  storage.release();
  const std::vector<size_t> sizes(tensor.sizes.begin(), tensor.sizes.end());
  const bool on_gpu = tensor.place == Place::kCuda;
  return nb::cast(nb::ndarray<nb::array_api>(
      tensor.data(), sizes.size(), sizes.data(), owner, tensor.strides.data(),
      dlpack_dtype(tensor.dtype), on_gpu ? nb::device::cuda::value : nb::device::cpu::value,
      on_gpu ? *gpu : 0));
}

using Arrays = std::vector<nb::ndarray<nb::ro>>;

std::vector<Value> borrow_all(const Module& module, const nb::list& arguments, Arrays& keep_alive) {
  std::vector<Value> inputs;
  for (nb::handle argument : arguments) {
    if (argument.is_none()) {
      inputs.emplace_back();
    } else if (nb::isinstance<nb::bool_>(argument)) {
      inputs.emplace_back(nb::cast<bool>(argument));
    } else if (int64_t integer; nb::try_cast(argument, integer, false)) {
      inputs.emplace_back(integer);
    } else if (nb::isinstance<nb::float_>(argument)) {
      inputs.emplace_back(nb::cast<double>(argument));
    } else if (nb::isinstance<nb::str>(argument)) {
      inputs.emplace_back(nb::cast<std::string>(argument));
    } else {
      AOTI_CHECK(nb::try_cast(argument, keep_alive.emplace_back(), false), InvalidArgument,
                 "input ", inputs.size(), " is a ", nb::inst_name(argument).c_str(),
                 " that gives no tensor. Pass a torch tensor, a NumPy array of numbers, or any "
                 "array with __dlpack__");
      inputs.emplace_back(borrow(keep_alive.back(), inputs.size(), module.gpu()));
    }
  }
  return inputs;
}

nb::list profile(Module& module, const std::string& method, const nb::list& arguments,
                 uintptr_t stream) {
  Arrays keep_alive;
  std::vector<Value> inputs = borrow_all(module, arguments, keep_alive);
  Timeline timeline;
  {
    const nb::gil_scoped_release released;
    timeline = module.profile(method, std::move(inputs), reinterpret_cast<void*>(stream));
  }
  nb::list marks;
  for (const Mark& mark : timeline)
    marks.append(nb::make_tuple(mark.kernel, mark.layers, mark.nanoseconds));
  return marks;
}

nb::object pinned(Module& module, const nb::list& arguments) {
  Arrays keep_alive;
  const Value input = borrow_all(module, arguments, keep_alive).at(0);
  AOTI_CHECK(std::holds_alternative<Tensor>(input), InvalidArgument,
             "only a tensor or an array can be pinned");
  return to_dlpack(module.pinned(std::get<Tensor>(input)), module.gpu());
}

nb::list to_list(const Module& module, const std::vector<Value>& outputs) {
  nb::list results;
  for (const Value& output : outputs) {
    std::visit(
        [&](const auto& value) {
          using Type = std::decay_t<decltype(value)>;
          if constexpr (std::is_same_v<Type, Tensor>) {
            results.append(to_dlpack(value, module.gpu()));
          } else if constexpr (std::is_same_v<Type, std::monostate>) {
            results.append(nb::none());
          } else {
            results.append(value);
          }
        },
        output);
  }
  return results;
}

nb::list run(Module& module, const std::string& method, const nb::list& arguments,
             uintptr_t stream) {
  Arrays keep_alive;
  std::vector<Value> inputs = borrow_all(module, arguments, keep_alive);
  std::vector<Value> outputs;
  {
    const nb::gil_scoped_release released;
    outputs = module.run(method, std::move(inputs), reinterpret_cast<void*>(stream));
  }
  return to_list(module, outputs);
}

Module::Queued queue(Module& module, const std::string& method, const nb::list& arguments,
                     uintptr_t stream) {
  Arrays keep_alive;
  std::vector<Value> inputs = borrow_all(module, arguments, keep_alive);
  const nb::gil_scoped_release released;
  return module.queue(method, std::move(inputs), reinterpret_cast<void*>(stream));
}

// The only way to a queued call's outputs.
nb::list collect(Module& module, const Module::Queued& queued) {
  {
    const nb::gil_scoped_release released;
    module.wait(queued.batch);
  }
  return to_list(module, queued.outputs);
}

void raise(const char* kind, const char* message) {
  // A path in the message need not be UTF-8.
  const auto text = nb::steal(PyUnicode_DecodeFSDefault(message));
  PyErr_SetObject(nb::module_::import_("executorch_aoti._errors").attr(kind).ptr(), text.ptr());
}

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const ModelFailure& failure) {
    raise("ModelError", failure.what());
  } catch (const Failure& failure) {
    raise(failure.code() == ErrorCode::InvalidArgument          ? "InputError"
          : failure.code() == ErrorCode::MemoryAllocationFailed ? "OutOfMemoryError"
                                                                : "Error",
          failure.what());
  } catch (const std::bad_alloc& failure) {
    raise("OutOfMemoryError", failure.what());
  } catch (const nb::builtin_exception&) {
    throw;
  } catch (const std::runtime_error& failure) {
    raise("Error", failure.what());
  }
}

}  // namespace
}  // namespace executorch_aoti

NB_MODULE(_native, m) {
  using namespace executorch_aoti;
  using Released = nb::call_guard<nb::gil_scoped_release>;
  nb::set_leak_warnings(false);  // A module that lives until exit is no mistake.
  nb::register_exception_translator(translate);

  nb::class_<Module::Queued>(m, "Queued");
  nb::class_<Module>(m, "Module")
      .def(nb::init<const std::filesystem::path&, std::optional<std::filesystem::path>,
                    std::optional<int>, const std::vector<std::filesystem::path>&,
                    std::optional<int>>(),
           nb::arg("path"), nb::arg("data").none(), nb::arg("gpu").none(), nb::arg("libraries"),
           nb::arg("threads").none(), nb::call_guard<nb::gil_scoped_release, Utf8Paths>())
      .def("run", run)
      .def("queue", queue)
      .def("collect", collect)
      .def("profile", profile)
      .def("pinned", pinned)
      .def("signature",
           [](Module& module, const std::string& method) {
             const std::string_view json = module.signature(method);
             return nb::bytes(json.data(), json.size());
           })
      .def("wait", nb::overload_cast<>(&Module::wait), Released())
      .def("reset", &Module::reset, Released())
      .def("seed", &Module::seed, Released())
      .def_prop_ro("method_names", &Module::method_names)
      .def_prop_ro("backends", &Module::backends)
      .def_prop_ro("gpu", &Module::gpu);

  bind_engine(m);

  m.def("register_host_backend", [] { require_backend(kHostBackendId); });

  // Returns whether stock programs reach our delegate through ExecuTorch's own interface too.
  m.def("register_cuda_backend", [] {
    return require_backend(kCudaBackendId) ==
           executorch::runtime::get_backend_class(kStockBackendId);
  });
}
