#include "common/custom_operators.h"

#include <list>

#include "common/contract.h"
#include "common/shim.h"
#include "sdk/executorch_aoti/custom_operator.h"

namespace executorch_aoti {
namespace {

using custom::Argument;

std::string readable(std::string name) {
  const size_t separator = name.find("__", 1);
  return separator == name.npos ? name : name.replace(separator, 2, "::");
}

template <class T>
class Cursor {
 public:
  Cursor(const T* items, int64_t count) : next_(items), end_(items + count) {}

  bool is_done() const { return next_ == end_; }
  T take() {
    AOTI_CHECK(!is_done(), InvalidProgram, "a custom operator's call is damaged. Export it again");
    return *next_++;
  }

 private:
  const T* next_;
  const T* end_;
};

// One call's arguments, as _export/passes/user_operators.py flattened them, and what they point to.
struct Invocation {
  Cursor<AtenTensorHandle> read;
  Cursor<AtenTensorHandle> written;
  Cursor<int64_t> integers;
  Cursor<double> reals;

  Context& state = context();
  std::list<Tensor> tensors{};
  std::list<std::string> texts{};
  std::list<std::vector<Argument>> lists{};
  std::vector<Memory> scratch{};
  std::vector<std::pair<Tensor, Tensor>> copies_back{};
  bool has_results = false;
  bool allows_graph = false;
  std::string complaint{};

  custom::Tensor view(AtenTensorHandle handle, bool is_writable) {
    const Tensor& given = tensor_of(handle);
    state.used_host |= given.place != state.device.place();
    const Tensor& dense = tensors.emplace_back(state.device.dense(given));
    if (is_writable && dense.data() != given.data()) copies_back.push_back({given, dense});
    return {dense.data(), dense.sizes.data(),
            dense.dim(),  static_cast<custom::DType>(dense.dtype),
            is_writable,  texts.emplace_back(name_of(dense.dtype)).c_str()};
  }

  Argument take() {
    Argument next = {};
    switch (const int64_t tag = integers.take()) {
      case 'T':
        next.kind = Argument::kTensor;
        next.tensor = view(read.take(), false);
        break;
      case 'W':
      case 'R':
        next.kind = Argument::kTensor;
        next.tensor = view(written.take(), true);
        has_results |= tag == 'R' && next.tensor.numel() > 0;
        break;
      case 'i':
      case 'b':
      case 'd':
        next.kind = tag == 'i'   ? Argument::kInteger
                    : tag == 'b' ? Argument::kBool
                                 : Argument::kDType;
        next.integer = integers.take();
        break;
      case 'f':
        next.kind = Argument::kReal;
        next.real = reals.take();
        break;
      case 's': {
        std::string& text = texts.emplace_back();
        next.kind = Argument::kText;
        next.integer = integers.take();
        for (int64_t i = 0; i < next.integer; ++i) text += static_cast<char>(integers.take());
        next.text = text.c_str();
        break;
      }
      case '[': {
        std::vector<Argument>& items = lists.emplace_back();
        next.kind = Argument::kList;
        next.integer = integers.take();
        for (int64_t i = 0; i < next.integer; ++i) items.push_back(take());
        next.items = items.data();
        break;
      }
      default:
        AOTI_CHECK(tag == '0', InvalidProgram,
                   "a custom operator has an argument of a newer kind. Update executorch_aoti");
    }
    return next;
  }
};

void* lend_scratch(void* self, size_t bytes) noexcept {
  auto& invocation = *static_cast<Invocation*>(self);
  try {
    return invocation.scratch.emplace_back(invocation.state.device.scratch(bytes)).get();
  } catch (const std::exception&) {
    return nullptr;  // The kernel's side throws in turn.
  }
}

void forbid_graph(void* self) noexcept { static_cast<Invocation*>(self)->state.used_host = true; }

void allow_graph(void* self) noexcept { static_cast<Invocation*>(self)->allows_graph = true; }

void report(void* self, const char* message) noexcept {
  static_cast<Invocation*>(self)->complaint = message;
}

void invoke(const std::string& name, Invocation invocation) {
  const auto kernel = invocation.state.custom_kernels.find(name);
  AOTI_CHECK(kernel != invocation.state.custom_kernels.end(), InvalidProgram, "the model calls ",
             readable(name), " without importing it. Export it again");
  std::vector<Argument> arguments;
  while (!invocation.integers.is_done()) arguments.push_back(invocation.take());
  const custom::Call call{custom::kInterfaceVersion,
                          static_cast<CUstream_st*>(device().stream()),
                          {&invocation, lend_scratch, forbid_graph, report, arguments.data(),
                           arguments.size(), invocation.has_results, allow_graph}};
  const custom::Status status = reinterpret_cast<custom::Kernel>(kernel->second)(&call);
  AOTI_CHECK(status != custom::Status::kOtherVersion, DelegateInvalidCompatibility,
             "the kernel of ", readable(name),
             " was compiled for another release of executorch_aoti. Compile it again");
  if (status != custom::Status::kOk) {
    throw Failure(status == custom::Status::kBadArgument   ? ErrorCode::InvalidArgument
                  : status == custom::Status::kOutOfMemory ? ErrorCode::MemoryAllocationFailed
                                                           : ErrorCode::Internal,
                  concat("the kernel of ", readable(name), " failed: ", invocation.complaint));
  }
  invocation.state.used_host |= !invocation.allows_graph;
  for (const auto& [to, from] : invocation.copies_back) device().copy(to, from);
}

}  // namespace

bool find_custom_kernel(const std::string& import, const std::vector<SharedLibrary>& libraries,
                        CustomKernels& kernels) {
  for (const char* device : {"cpu", "cuda"}) {
    const std::string infix = concat(device, contract::kCustomInfix);
    const std::string prefix = "aoti_torch_" + infix;
    if (import.rfind(prefix, 0) != 0) continue;
    const std::string name = import.substr(prefix.size());
    const std::string symbol = "executorch_aoti_" + infix + name;
    void* found = nullptr;
    for (const SharedLibrary& library : libraries) {
      if (!found) found = library.find(symbol.c_str());
    }
    if (!found) found = find_in_process(symbol.c_str());
    AOTI_CHECK(
        found, NotFound, "the program calls the custom operator ", readable(name), ", and ",
        libraries.empty() ? "no library was given with" : "no library that was given has", " its ",
        device,
        " kernel. Name the library in load(libraries=) or the runner's --library, or link it");
    kernels[name] = found;
    return true;
  }
  return false;
}

}  // namespace executorch_aoti

using namespace executorch_aoti;

// Inductor passes a place for a result, although there is none.
AOTITorchError aoti_torch_custom_operator(const char* name, const AtenTensorHandle* read,
                                          int64_t read_count, const AtenTensorHandle* written,
                                          int64_t written_count, const int64_t* integers,
                                          int64_t integer_count, const double* reals,
                                          int64_t real_count, void*) {
  return shim([&] {
    invoke(name, {{read, read_count},
                  {written, written_count},
                  {integers, integer_count},
                  {reals, real_count}});
  });
}
