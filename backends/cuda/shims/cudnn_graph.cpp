#include "cuda/shims/cudnn_graph.h"

#include <executorch_aoti/cuda_platform.h>

#include <algorithm>

#include "common/shim.h"

#define AOTI_CUDNN(name, ...) check(api().name(__VA_ARGS__), #name)

namespace executorch_aoti::cuda::cudnn {
namespace {

constexpr int64_t kMaxWorkspace = 256 << 20;

std::string wheel() { return concat("nvidia-cudnn-cu", CUDART_VERSION / 1000); }

SharedLibrary open_cudnn() {
  // Not libcudnn, which only forwards to this one, and ends the process if it cannot load it.
  SharedLibrary library = open_vendor_library("cudnn_graph", CUDNN_MAJOR, wheel());
  for (const char* part : {"cublasLt64_", "nvrtc", "cudnn_"}) library.preload(part);
  return library;
}

struct Api {
  SharedLibrary library = open_cudnn();
  AOTI_VENDOR_FUNCTION(cudnnBackendCreateDescriptor)
  AOTI_VENDOR_FUNCTION(cudnnBackendDestroyDescriptor)
  AOTI_VENDOR_FUNCTION(cudnnBackendExecute)
  AOTI_VENDOR_FUNCTION(cudnnBackendFinalize)
  AOTI_VENDOR_FUNCTION(cudnnBackendGetAttribute)
  AOTI_VENDOR_FUNCTION(cudnnBackendSetAttribute)
  AOTI_VENDOR_FUNCTION(cudnnCreate)
  AOTI_VENDOR_FUNCTION(cudnnGetErrorString)
  AOTI_VENDOR_FUNCTION(cudnnGetLastErrorString)
  AOTI_VENDOR_FUNCTION(cudnnGetVersion)
  AOTI_VENDOR_FUNCTION(cudnnSetStream)
};

const Api& api() {
  static const Api instance;
  return instance;
}

std::string describe(cudnnStatus_t status) {
  char detail[512] = "";
  api().cudnnGetLastErrorString(detail, sizeof(detail));
  return concat(api().cudnnGetErrorString(status), ". ", detail);
}

// These faults are the machine's, and say nothing about the problem that cuDNN was given.
void check_machine(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) throw CudaOutOfMemory();
  AOTI_CHECK(status != CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED &&
                 status != CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH,
             NotFound, "cuDNN's parts are missing or of different versions (", describe(status),
             "). Take other copies of it off the library path, or run `pip install "
             "--force-reinstall ",
             wheel(), "`");
}

void check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  check_machine(status);
  blame_a_full_gpu(call);
  AOTI_FAIL(Internal, call, " failed: ", describe(status));
}

cudnnHandle_t handle() {
  const auto found = handle_of_this_gpu<cudnnHandle_t>(
      [](cudnnHandle_t* created) { AOTI_CUDNN(cudnnCreate, created); });
  AOTI_CUDNN(cudnnSetStream, found, static_cast<cudaStream_t>(device().stream()));
  return found;
}

std::vector<Descriptor> ranked_configurations(const Descriptor& graph,
                                              cudnnBackendHeurMode_t mode) {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (!heuristic.try_finalize()) return {};
  const auto results = [&](int64_t capacity, void* values) {
    return heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, capacity,
                         values);
  };
  std::vector<Descriptor> configurations;
  std::vector<cudnnBackendDescriptor_t> raw;
  for (int64_t left = results(0, nullptr); left > 0; --left) {
    raw.push_back(configurations.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).raw());
  }
  const int64_t count = raw.empty() ? 0 : results(static_cast<int64_t>(raw.size()), raw.data());
  configurations.erase(configurations.begin() + count, configurations.end());
  return configurations;
}

bool is_acceptable(const Descriptor& configuration, const Wanted& wanted) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t raw = engine.raw();
  configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &raw);
  const auto has = [&](cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                       auto note) {
    constexpr int64_t kCapacity = 32;
    decltype(note) notes[kCapacity];
    auto* end = notes + std::min(engine.get(name, type, kCapacity, notes), kCapacity);
    return std::find(notes, end, note) != end;
  };
  const auto numerical = [&](cudnnBackendNumericalNote_t note) {
    return has(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, note);
  };
  return !numerical(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) &&
         !numerical(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) &&
         !numerical(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) &&
         !(wanted.exact_float32 && numerical(CUDNN_NUMERICAL_NOTE_TENSOR_CORE)) &&
         (wanted.may_compile || !has(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                                     CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION));
}

}  // namespace

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t raw = nullptr;
  AOTI_CUDNN(cudnnBackendCreateDescriptor, type, &raw);
  raw_.reset(raw, api().cudnnBackendDestroyDescriptor);
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                            int64_t count, const void* values) {
  AOTI_CUDNN(cudnnBackendSetAttribute, raw(), name, type, count, values);
  return *this;
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, const Shape& values) {
  return set(name, CUDNN_TYPE_INT64, static_cast<int64_t>(values.size()), values.data());
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name,
                            const std::vector<Descriptor>& parts) {
  std::vector<cudnnBackendDescriptor_t> raw;
  for (const Descriptor& part : parts) raw.push_back(parts_.emplace_back(part).raw());
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, static_cast<int64_t>(raw.size()), raw.data());
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, const Descriptor& part) {
  return set(name, std::vector<Descriptor>(1, part));
}

Descriptor& Descriptor::finalize() {
  AOTI_CUDNN(cudnnBackendFinalize, raw());
  return *this;
}

bool Descriptor::try_finalize() {
  const cudnnStatus_t status = api().cudnnBackendFinalize(raw());
  check_machine(status);
  return status == CUDNN_STATUS_SUCCESS;
}

int64_t Descriptor::get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                        int64_t capacity, void* values) const {
  int64_t count = 0;
  AOTI_CUDNN(cudnnBackendGetAttribute, raw(), name, type, capacity, &count, values);
  return count;
}

cudnnDataType_t data_type(DType dtype) {
  if (dtype == DType::k_int32) return CUDNN_DATA_INT32;
  if (dtype == DType::k_bool) return CUDNN_DATA_BOOLEAN;
  AOTI_CHECK(is_floating(dtype), NotSupported, "cuDNN does not take ", name_of(dtype));
  return dtype == DType::k_bfloat16  ? CUDNN_DATA_BFLOAT16
         : dtype == DType::k_float16 ? CUDNN_DATA_HALF
         : dtype == DType::k_float32 ? CUDNN_DATA_FLOAT
                                     : CUDNN_DATA_DOUBLE;
}

Descriptor tensor(int64_t id, const Tensor& layout, Storage storage) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(layout.dtype))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, layout.sizes)
      .set(CUDNN_ATTR_TENSOR_STRIDES, layout.strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Shape{id})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Shape{16})
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, storage == Storage::kVirtual)
      .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, storage == Storage::kHostValue)
      .finalize();
}

Descriptor pointwise(cudnnPointwiseMode_t mode, const std::vector<Descriptor>& operands,
                     const Descriptor& result, DType math, std::optional<int64_t> axis) {
  Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  function.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, data_type(math));
  if (axis) function.set(CUDNN_ATTR_POINTWISE_AXIS, Shape{*axis});
  if (mode == CUDNN_POINTWISE_RELU_FWD) {
    // By default its ReLU turns NaN into zero, which torch's does not.
    function.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION,
                 CUDNN_PROPAGATE_NAN);
  }
  constexpr cudnnBackendAttributeName_t kOperands[] = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                                       CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                                       CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  Descriptor step(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  step.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.finalize())
      .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result);
  for (size_t i = 0; i < operands.size(); ++i) step.set(kOperands[i], operands[i]);
  return step.finalize();
}

void Plan::run(const std::vector<void*>& addresses, void* workspace) const {
  Shape ids;
  std::vector<void*> given;
  for (size_t id = 0; id < addresses.size(); ++id) {
    if (!addresses[id]) continue;
    ids.push_back(static_cast<int64_t>(id));
    given.push_back(addresses[id]);
  }
  Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
           static_cast<int64_t>(given.size()), given.data())
      .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
      .finalize();
  AOTI_CUDNN(cudnnBackendExecute, handle(), plan_.raw(), pack.raw());
}

std::vector<Planner> planners(const std::vector<Descriptor>& operations, const Wanted& wanted) {
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle());
  if (!graph.try_finalize()) return {};
  std::vector<Planner> found;
  for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& configuration : ranked_configurations(graph, mode)) {
      // A fallback is the last resort, whatever memory it takes.
      const int64_t room = mode == CUDNN_HEUR_MODE_A ? kMaxWorkspace : INT64_MAX;
      found.push_back([=]() -> std::optional<Plan> {
        if (!is_acceptable(configuration, wanted)) return std::nullopt;
        Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle())
            .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
            .keep(graph);
        if (!plan.try_finalize()) return std::nullopt;
        int64_t workspace = 0;
        plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &workspace);
        return workspace <= room ? std::optional(Plan(plan, workspace)) : std::nullopt;
      });
    }
  }
  return found;
}

std::unique_lock<std::mutex> lock() {
  static std::mutex mutex;
  return std::unique_lock(mutex);
}

size_t version() { return api().cudnnGetVersion(); }

}  // namespace executorch_aoti::cuda::cudnn

void executorch_aoti::cuda::require_cudnn() { cudnn::api(); }
