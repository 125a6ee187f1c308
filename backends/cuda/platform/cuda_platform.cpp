#include <executorch_aoti/cuda_platform.h>

#include <cstdio>
#include <cstring>

namespace executorch_aoti::cuda {
namespace {

const char* advice_for(cudaError_t status) {
  switch (status) {
    case cudaErrorNoDevice:
    case cudaErrorInsufficientDriver:
    case cudaErrorSystemDriverMismatch:
    case cudaErrorStubLibrary:
      return ". This program needs an NVIDIA GPU and its driver: `buildkit doctor` checks both";
    case cudaErrorInitializationError:
      return ". A forked process cannot use its parent's CUDA: start workers with 'spawn'";
    case cudaErrorInvalidDevice:
      return ". There is no GPU of that number: check CUDA_VISIBLE_DEVICES";
    case cudaErrorNoKernelImageForDevice:
      return ". The backend was built for another GPU: run `python install_executorch.py` here";
    case cudaErrorAssert:
      return ". An index, such as a token id, was probably out of range. Restart the process";
    default:
      return "";
  }
}

// On Windows, CUDA 13's runtime is a part of the driver. Without one, it has no texts either.
const char* text_of(cudaError_t status) {
  const char* text = cudaGetErrorString(status);
  return text ? text : "CUDA's runtime did not start";
}

std::string function_in(const char* call) { return {call, std::strcspn(call, "(")}; }

}  // namespace

const char* CudaOutOfMemory::what() const noexcept {
  return "CUDA is out of memory. Use smaller inputs, or free memory on the GPU and try again";
}

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // Or the next launch would report it again.
  if (status == cudaErrorMemoryAllocation) throw CudaOutOfMemory();
  throw CudaError(function_in(call) + " failed: " + text_of(status) + advice_for(status));
}

void warn(cudaError_t status, const char* call) noexcept {
  // At exit, the runtime may be gone before the objects that used it.
  if (status == cudaSuccess || status == cudaErrorCudartUnloading) return;
  static_cast<void>(cudaGetLastError());
  std::fprintf(stderr, "executorch_aoti: %s failed: %s\n", call, text_of(status));
}

DeviceGuard::DeviceGuard(int index) : index_(index) {
  EXECUTORCH_AOTI_CUDA_CHECK(cudaGetDevice(&previous_));
  // Even if it is current: this gives a new thread the context that the driver's calls need.
  EXECUTORCH_AOTI_CUDA_CHECK(cudaSetDevice(index));
}

DeviceGuard::~DeviceGuard() {
  if (previous_ != index_) EXECUTORCH_AOTI_CUDA_WARN(cudaSetDevice(previous_));
}

Stream::Stream()
    : stream_(nullptr,
              [](cudaStream_t owned) { EXECUTORCH_AOTI_CUDA_WARN(cudaStreamDestroy(owned)); }) {
  cudaStream_t stream = nullptr;
  EXECUTORCH_AOTI_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  stream_.reset(stream);
}

void Stream::synchronize() const { EXECUTORCH_AOTI_CUDA_CHECK(cudaStreamSynchronize(get())); }

Event::Event(unsigned flags)
    : event_(nullptr,
             [](cudaEvent_t owned) { EXECUTORCH_AOTI_CUDA_WARN(cudaEventDestroy(owned)); }) {
  cudaEvent_t event = nullptr;
  EXECUTORCH_AOTI_CUDA_CHECK(cudaEventCreateWithFlags(&event, flags));
  event_.reset(event);
}

void Event::record(cudaStream_t stream) const {
  EXECUTORCH_AOTI_CUDA_CHECK(cudaEventRecord(get(), stream));
}

void Event::synchronize() const { EXECUTORCH_AOTI_CUDA_CHECK(cudaEventSynchronize(get())); }

void Event::order(cudaStream_t earlier, cudaStream_t later) const {
  record(earlier);
  EXECUTORCH_AOTI_CUDA_CHECK(cudaStreamWaitEvent(later, get(), 0));
}

Graph::Graph(cudaStream_t stream, const std::function<void()>& work)
    : graph_(nullptr, [](cudaGraphExec_t owned) {
        EXECUTORCH_AOTI_CUDA_WARN(cudaGraphExecDestroy(owned));
      }) {
  // Relaxed, so that other threads may go on allocating and synchronising meanwhile.
  EXECUTORCH_AOTI_CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(stream, &captured);
  const std::unique_ptr<CUgraph_st, void (*)(cudaGraph_t)> owner(
      captured, [](cudaGraph_t owned) { EXECUTORCH_AOTI_CUDA_WARN(cudaGraphDestroy(owned)); });
  check(ended, "cudaStreamEndCapture");
  if (failure) std::rethrow_exception(failure);
  cudaGraphExec_t graph = nullptr;
  EXECUTORCH_AOTI_CUDA_CHECK(cudaGraphInstantiateWithFlags(&graph, captured, 0));
  graph_.reset(graph);
}

void Graph::launch(cudaStream_t stream) const {
  EXECUTORCH_AOTI_CUDA_CHECK(cudaGraphLaunch(graph_.get(), stream));
}

}  // namespace executorch_aoti::cuda
