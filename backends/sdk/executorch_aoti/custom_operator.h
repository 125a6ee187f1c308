// All that the kernel of a custom operator needs. Its library links neither torch nor the delegate.
//
//   void scale(const Call& call, Tensor x, double factor, Tensor result) { ... }
//   EXECUTORCH_AOTI_OPERATOR(cpu, my_ops, scale, scale)
//
// After the call come the operator's arguments, in the order of its schema, and then its results,
// already allocated. Every tensor is contiguous. To fail, throw.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#if __has_include(<cuda_runtime_api.h>) && __has_include(<crt/host_defines.h>)
#include <cuda_runtime_api.h>

#include <atomic>
#define EXECUTORCH_AOTI_HAS_CUDA
#endif

struct CUstream_st;
struct __half;
struct __nv_bfloat16;

namespace executorch_aoti::custom {

// The structs below pass between libraries that were compiled apart. Any change needs a new number.
inline constexpr uint32_t kInterfaceVersion = 1;

// torch's codes. A tensor may have another of them.
enum class DType : int32_t {
  kUInt8 = 0,
  kInt8 = 1,
  kInt16 = 2,
  kInt32 = 3,
  kInt64 = 4,
  kFloat16 = 5,
  kFloat32 = 6,
  kFloat64 = 7,
  kBool = 11,
  kBFloat16 = 15,
};

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, uint8_t>)
    return DType::kUInt8;
  else if constexpr (std::is_same_v<T, int8_t>)
    return DType::kInt8;
  else if constexpr (std::is_same_v<T, int16_t>)
    return DType::kInt16;
  else if constexpr (std::is_same_v<T, int32_t>)
    return DType::kInt32;
  else if constexpr (std::is_same_v<T, int64_t>)
    return DType::kInt64;
  else if constexpr (std::is_same_v<T, __half>)
    return DType::kFloat16;
  else if constexpr (std::is_same_v<T, float>)
    return DType::kFloat32;
  else if constexpr (std::is_same_v<T, double>)
    return DType::kFloat64;
  else if constexpr (std::is_same_v<T, bool>)
    return DType::kBool;
  else if constexpr (std::is_same_v<T, __nv_bfloat16>)
    return DType::kBFloat16;
  else
    static_assert(sizeof(T*) == 0, "no dtype has this type: use Tensor::data, which is untyped");
}

// A view, valid until the kernel returns. Its data is on the kernel's device, and the rest is not.
struct Tensor {
  void* data;
  const int64_t* sizes;
  int64_t dim;
  DType dtype;
  bool is_writable;
  const char* dtype_name;

  int64_t size(int64_t dimension) const {
    if (dimension < -dim || dimension >= dim) {
      throw std::invalid_argument("a tensor of " + std::to_string(dim) +
                                  " dimensions has no dimension " + std::to_string(dimension));
    }
    return sizes[dimension < 0 ? dimension + dim : dimension];
  }

  int64_t numel() const {
    int64_t count = 1;
    for (int64_t d = 0; d < dim; ++d) count *= sizes[d];
    return count;
  }

  template <class T>
  const T* const_data_ptr() const {
    if (dtype != dtype_of<T>()) {
      throw std::invalid_argument(std::string("it is not written for tensors of ") + dtype_name);
    }
    return static_cast<const T*>(data);
  }

  template <class T>
  T* mutable_data_ptr() const {
    if (!is_writable) throw std::logic_error("it writes an argument that mutates_args leaves out");
    return const_cast<T*>(const_data_ptr<T>());
  }
};

struct Argument {
  enum Kind : int32_t { kNone, kTensor, kInteger, kReal, kBool, kText, kDType, kList };

  Kind kind;
  Tensor tensor;
  int64_t integer;  // Also a bool, a dtype's code, or the length of a text or list.
  double real;
  const char* text;
  const Argument* items;
};

enum class Status : int32_t { kOk, kFailed, kBadArgument, kOutOfMemory, kOtherVersion };

struct Call {
  uint32_t version;

  // Queue all GPU work here, and do not wait for it. Null on the host.
  CUstream_st* stream;

  // Memory on the kernel's device, for the work that it queues before it returns.
  void* scratch(size_t bytes) const {
    void* memory = delegate.scratch(delegate.self, bytes);
    if (!memory) throw std::bad_alloc();
    return memory;
  }

  // Lets a CUDA graph replay the kernel's GPU work in later calls, and skip its host code. Call it
  // if that code only launches work: if it reads no result back, and draws no seed.
  void allow_graph() const { delegate.allow_graph(delegate.self); }
  // Overrules that, for this kernel and for all others of the method.
  void forbid_graph() const { delegate.forbid_graph(delegate.self); }

  struct {
    void* self;
    void* (*scratch)(void* self, size_t bytes);
    void (*forbid_graph)(void* self);
    void (*report)(void* self, const char* message);
    const Argument* arguments;
    size_t argument_count;
    bool has_results;  // Whether any result has an element.
    void (*allow_graph)(void* self);
  } delegate;
};

using Kernel = Status (*)(const Call*);

namespace detail {

template <template <class...> class Template, class T>
struct IsA : std::false_type {};
template <template <class...> class Template, class... Parts>
struct IsA<Template, Template<Parts...>> : std::true_type {};

inline const Argument& expect(const Argument& given, Argument::Kind wanted, size_t index) {
  static constexpr const char* kNames[] = {"None",   "a tensor", "an int",  "a float",
                                           "a bool", "a string", "a dtype", "a list"};
  if (given.kind == wanted) return given;
  throw std::logic_error("it takes " + std::string(kNames[wanted]) + " as argument " +
                         std::to_string(index) + ", but the operator gives " + kNames[given.kind]);
}

template <class T>
T unpack(const Argument& given, size_t index) {
  if constexpr (IsA<std::optional, T>::value) {
    return given.kind == Argument::kNone ? T() : T(unpack<typename T::value_type>(given, index));
  } else if constexpr (IsA<std::vector, T>::value) {
    T list;
    for (int64_t i = 0, end = expect(given, Argument::kList, index).integer; i < end; ++i) {
      list.push_back(unpack<typename T::value_type>(given.items[i], index));
    }
    return list;
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return expect(given, Argument::kTensor, index).tensor;
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return expect(given, Argument::kInteger, index).integer;
  } else if constexpr (std::is_same_v<T, double>) {
    return given.kind == Argument::kInteger ? static_cast<double>(given.integer)
                                            : expect(given, Argument::kReal, index).real;
  } else if constexpr (std::is_same_v<T, bool>) {
    return expect(given, Argument::kBool, index).integer != 0;
  } else if constexpr (std::is_same_v<T, DType>) {
    return static_cast<DType>(expect(given, Argument::kDType, index).integer);
  } else {
    static_assert(std::is_same_v<T, std::string_view>,
                  "a kernel takes Tensor, int64_t, double, bool, DType and std::string_view, and "
                  "std::optional and std::vector of those");
    return T(expect(given, Argument::kText, index).text, static_cast<size_t>(given.integer));
  }
}

template <class... Parameters, size_t... kIndexes>
void apply_to(void (*function)(const Call&, Parameters...), const Call& call,
              std::index_sequence<kIndexes...>) {
  std::tuple<std::decay_t<Parameters>...> arguments{
      unpack<std::decay_t<Parameters>>(call.delegate.arguments[kIndexes], kIndexes)...};
  function(call, std::get<kIndexes>(arguments)...);
}

template <class... Parameters>
void call_with_arguments(void (*function)(const Call&, Parameters...), const Call& call) {
  if (call.delegate.argument_count != sizeof...(Parameters)) {
    throw std::logic_error("it takes " + std::to_string(sizeof...(Parameters)) +
                           " arguments and results, but the operator has " +
                           std::to_string(call.delegate.argument_count));
  }
  apply_to(function, call, std::index_sequence_for<Parameters...>());
}

template <auto kFunction>
void on_cpu(const Call& call) {
  call_with_arguments(kFunction, call);
}

#ifdef EXECUTORCH_AOTI_HAS_CUDA
inline void check(cudaError_t status) {
  if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

// Nothing if the stream is not being captured.
inline std::optional<size_t> captured_steps(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph));
  if (status != cudaStreamCaptureStatusActive) return std::nullopt;
  size_t count = 0;
  check(cudaGraphGetNodes(graph, nullptr, &count));
  return count;
}

// The library may have a CUDA runtime of its own, whose errors the delegate cannot see.
template <auto kFunction>
void on_cuda(const Call& call) {
  // Only a capture shows this, and the delegate answers a failed capture with a plain run.
  static std::atomic<bool> ignores_the_stream{false};
  if (!ignores_the_stream) {
    static_cast<void>(cudaGetLastError());  // An earlier error is not this kernel's.
    const std::optional<size_t> before = captured_steps(call.stream);
    call_with_arguments(kFunction, call);
    check(cudaGetLastError());
    if (!before || !call.delegate.has_results || captured_steps(call.stream) != before) return;
    ignores_the_stream = true;
  }
  throw std::logic_error("it queued nothing on call.stream. Launch its work there");
}
#endif

inline Status guarded(void (*run)(const Call&), const Call* call) noexcept {
  if (call->version != kInterfaceVersion) return Status::kOtherVersion;
  const auto fail = [&](Status status, const char* message) {
    call->delegate.report(call->delegate.self, message);
    return status;
  };
  try {
    run(*call);
    return Status::kOk;
  } catch (const std::bad_alloc&) {
    return fail(Status::kOutOfMemory, "out of memory");
  } catch (const std::invalid_argument& error) {
    return fail(Status::kBadArgument, error.what());
  } catch (const std::exception& error) {
    return fail(Status::kFailed, error.what());
  } catch (...) {
    return fail(Status::kFailed, "it threw something that is no std::exception");
  }
}

}  // namespace detail
}  // namespace executorch_aoti::custom

#ifdef _WIN32
#define EXECUTORCH_AOTI_KERNEL_EXPORT __declspec(dllexport)
#else
#define EXECUTORCH_AOTI_KERNEL_EXPORT __attribute__((visibility("default")))
#endif

// Makes `function` the kernel of space::name on `device`, which is cpu or cuda. The overload
// space::name.other goes by name_other.
#define EXECUTORCH_AOTI_OPERATOR(device, space, name, function)              \
  extern "C" EXECUTORCH_AOTI_KERNEL_EXPORT ::executorch_aoti::custom::Status \
  executorch_aoti_##device##_custom_##space##__##name(                       \
      const ::executorch_aoti::custom::Call* call) {                         \
    namespace detail = ::executorch_aoti::custom::detail;                    \
    return detail::guarded(detail::on_##device<function>, call);             \
  }
