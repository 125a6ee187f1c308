#include <charconv>
#include <cstring>

#include "capi/handles.h"

using namespace executorch_aoti;
using namespace executorch_aoti::capi;

struct executorch_aoti_results {
  std::vector<Tensor> owners;
  std::vector<executorch_aoti_tensor> views;
};

namespace {

thread_local std::string last_error;

std::optional<int> gpu_named(const char* device) {
  if (!device) return std::nullopt;
  const std::string_view name = device, prefix = "cuda:";
  int index = -1;
  const char* end = name.data() + name.size();
  const bool is_named = name.substr(0, prefix.size()) == prefix &&
                        std::from_chars(name.data() + prefix.size(), end, index).ptr == end;
  AOTI_CHECK(is_named && index >= 0, InvalidArgument, "the device is '", name,
             "'. Write it as cuda:0, or leave it null");
  return index;
}

std::filesystem::path path_of(const char* text) {
#ifdef _WIN32
  return std::filesystem::u8path(text);
#else
  return text;
#endif
}

Tensor borrow(const executorch_aoti_tensor& given) {
  AOTI_CHECK(given.rank >= 0 && given.rank <= 64 && (given.shape || !given.rank), InvalidArgument,
             "a tensor has rank ", given.rank, ", or no shape");
  const Shape sizes(given.shape, given.shape + given.rank);
  const Tensor tensor =
      Tensor::borrow(const_cast<void*>(given.data), sizes, contiguous_strides(sizes),
                     static_cast<DType>(given.dtype), Place::kHost);
  AOTI_CHECK(given.data || !tensor.numel(), InvalidArgument, "a tensor's data is null");
  return tensor;
}

Tensor holding(const void* data, const Shape& sizes, DType dtype) {
  const Tensor tensor = host_tensor(sizes, dtype);
  std::memcpy(tensor.data(), data, tensor.nbytes());
  return tensor;
}

struct AsTensor {
  Tensor operator()(const Tensor& tensor) const {
    if (tensor.is_contiguous() && tensor.storage.use_count()) return tensor;
    const Tensor copy = host_tensor(tensor.sizes, tensor.dtype);
    copy_on_host(copy, tensor);
    return copy;
  }
  Tensor operator()(std::monostate) const { return host_tensor({0}, DType::k_uint8); }
  Tensor operator()(bool value) const { return holding(&value, {}, DType::k_bool); }
  Tensor operator()(int64_t value) const { return holding(&value, {}, DType::k_int64); }
  Tensor operator()(double value) const { return holding(&value, {}, DType::k_float64); }
  Tensor operator()(const std::string& text) const {
    return holding(text.data(), {static_cast<int64_t>(text.size())}, DType::k_uint8);
  }
};

}  // namespace

executorch_aoti_status capi::note_failure(const std::exception& error) {
  last_error = error.what();
  const ErrorCode code = code_of(error);
  return code == ErrorCode::InvalidArgument          ? EXECUTORCH_AOTI_INVALID_ARGUMENT
         : code == ErrorCode::MemoryAllocationFailed ? EXECUTORCH_AOTI_OUT_OF_MEMORY
                                                     : EXECUTORCH_AOTI_FAILED;
}

const char* executorch_aoti_last_error(void) { return last_error.c_str(); }

executorch_aoti_status executorch_aoti_load(const char* folder,
                                            const executorch_aoti_load_options* given,
                                            executorch_aoti_model** model) {
  return guarded([&] {
    required(model, "model") = nullptr;
    const auto options = given ? whole(*given) : executorch_aoti_load_options{};
    AOTI_CHECK(options.threads >= 0 && options.threads <= 1024, InvalidArgument, "threads is ",
               options.threads, ". Make it from 0 to 1024");
    std::vector<std::filesystem::path> libraries;
    for (auto* each = options.libraries; each && *each; ++each) libraries.push_back(path_of(*each));
    auto made = std::make_unique<executorch_aoti_model>();
    made->module = std::make_shared<Module>(path_of(&required(folder, "folder")) / "model.pte",
                                            std::nullopt, gpu_named(options.device), libraries,
                                            unless_zero(options.threads));
    made->max_length = unless_zero(options.max_length);
    made->max_sessions = unless_zero(options.max_sessions);
    *model = made.release();
  });
}

void executorch_aoti_model_free(executorch_aoti_model* model) { delete model; }

executorch_aoti_status executorch_aoti_call(executorch_aoti_model* model, const char* method,
                                            const executorch_aoti_tensor* inputs, size_t count,
                                            executorch_aoti_results** results) {
  return guarded([&] {
    required(results, "results") = nullptr;
    Module& module = *required(model, "model").module;
    const std::string name = &required(method, "method");
    std::vector<Value> values;
    size_t used = 0;
    for (const Method::Parameter& parameter : module.parameters(name)) {
      const bool is_given = parameter.is_tensor && used++ < count;
      values.push_back(is_given ? borrow((&required(inputs, "inputs"))[used - 1])
                                : parameter.fixed);
    }
    AOTI_CHECK(used == count, InvalidArgument, "'", name, "' takes ", used, " tensors, not ",
               count);
    auto made = std::make_unique<executorch_aoti_results>();
    for (const Value& value : module.run(name, std::move(values))) {
      made->owners.push_back(std::visit(AsTensor(), value));
    }
    for (const Tensor& each : made->owners) {
      made->views.push_back({each.data(), each.sizes.data(), static_cast<int32_t>(each.dim()),
                             static_cast<int32_t>(each.dtype)});
    }
    *results = made.release();
  });
}

const executorch_aoti_tensor* executorch_aoti_results_tensors(
    const executorch_aoti_results* results, size_t* count) {
  if (count) *count = results ? results->views.size() : 0;
  return results ? results->views.data() : nullptr;
}

void executorch_aoti_results_free(executorch_aoti_results* results) { delete results; }

executorch_aoti_status executorch_aoti_reset(executorch_aoti_model* model) {
  return guarded([&] { required(model, "model").module->reset(); });
}
