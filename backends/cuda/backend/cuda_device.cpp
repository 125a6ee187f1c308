#include "cuda/backend/cuda_device.h"

#include <algorithm>
#include <utility>

#include "common/copy.h"
#include "common/failure.h"
#include "cuda/backend/copies.h"
#include "cuda/backend/sampling.h"
#include "cuda/backend/weight_upload.h"

namespace executorch_aoti::cuda {
namespace {

constexpr size_t kInputAlignment = 256;

// Small inputs are staged together. The driver stages a middling one itself, sooner than threads
// can on some machines. A large one goes up in pieces, unless it would pin too much memory.
constexpr size_t kLargestTinyInput = 32 << 10;  // Cheaper to stage than to ask if it is pinned.
constexpr size_t kLargestSmallInput = 384 << 10;
constexpr size_t kLargestMiddlingInput = 4 << 20;
constexpr size_t kLargestStagedInput = 256 << 20;

// Pinned memory is scarce, so a caller gets it only for large results, and only this much of it.
constexpr size_t kSmallestPinnedResult = 64 << 10;
constexpr size_t kMaxPinnedLent = size_t{512} << 20;

uint32_t architecture_of(int index) {
  int major = 0;
  int minor = 0;
  EXECUTORCH_AOTI_CUDA_CHECK(
      cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, index));
  EXECUTORCH_AOTI_CUDA_CHECK(
      cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, index));
  return static_cast<uint32_t>(10 * major + minor);
}

size_t room_for(const Tensor& input) { return round_up(input.nbytes(), kInputAlignment); }

enum class Route { kOnDevice, kStaged, kInPieces, kDirect };

Route route_for(const Tensor& to, const Tensor& from) {
  if (from.place != Place::kHost) return Route::kOnDevice;
  if (from.nbytes() <= kLargestTinyInput || !ops::is_byte_copy(to, from)) return Route::kStaged;
  if (from.nbytes() > kLargestStagedInput || is_pinned(from.data())) return Route::kDirect;
  if (from.nbytes() <= kLargestSmallInput) return Route::kStaged;
  return from.nbytes() <= kLargestMiddlingInput ? Route::kDirect : Route::kInPieces;
}

Tensor from_pool(MemoryPool& pool, const Tensor& like, Place place, cudaStream_t stream) {
  return make_tensor(like.sizes, contiguous_strides(like.sizes), like.dtype, place,
                     [&](size_t bytes) { return pool.take(bytes, stream); });
}

}  // namespace

void CudaDevice::Block::reserve(size_t bytes, MemoryPool::Allocate allocate) {
  if (bytes <= size) return;
  bytes = std::max(bytes, size + size / 4);
  *this = {};
  *this = {allocate(bytes), bytes};
}

CudaDevice::CudaDevice(int index)
    : Device(std::make_shared<CudaQueue>()),
      index_(index),
      architecture_(architecture_of(index)),
      arena_(allocate_device, [this](size_t bytes) { return allocate_overflow(bytes); }) {}

Memory CudaDevice::allocate_overflow(size_t bytes) {
  cudaStreamCaptureStatus status;
  EXECUTORCH_AOTI_CUDA_CHECK(cudaStreamIsCapturing(line().stream(), &status));
  AOTI_CHECK(status == cudaStreamCaptureStatusNone, InvalidState, "the arena is too small");
  return allocate_on_stream(bytes, line().stream());
}

Place CudaDevice::locate(const void* data) const {
  if (!data) return Place::kHost;
  cudaPointerAttributes attributes;
  EXECUTORCH_AOTI_CUDA_CHECK(cudaPointerGetAttributes(&attributes, data));
  if (attributes.type == cudaMemoryTypeManaged) return Place::kCuda;
  if (attributes.type != cudaMemoryTypeDevice) return Place::kHost;
  AOTI_CHECK(attributes.device == index_, InvalidArgument,
             "a tensor is on cuda:", attributes.device, ", but the model is on cuda:", index_,
             ". Move it");
  return Place::kCuda;
}

Memory CudaDevice::allocate_input(size_t bytes) const {
  const DeviceGuard guard(index_);
  return allocate_pinned(std::max<size_t>(bytes, 1));
}

void CudaDevice::copy(const Tensor& to, const Tensor& from) {
  if (to.numel() == 0) return;
  if (to.place == from.place) {
    return to.place == Place::kHost ? copy_on_host(to, from)
                                    : copy_on_device(to, from, line().stream());
  }
  if (ops::is_byte_copy(to, from)) {
    EXECUTORCH_AOTI_CUDA_CHECK(
        cudaMemcpyAsync(to.data(), from.data(), to.nbytes(), cudaMemcpyDefault, line().stream()));
    return wait();
  }
  const Tensor here = host_tensor(to.sizes, to.dtype);
  const Tensor there = empty(to.sizes, to.dtype);
  const bool up = from.place == Place::kHost;
  copy(up ? here : there, from);
  copy(up ? there : here, up ? here : there);
  copy(to, up ? there : here);
}

void CudaDevice::copy_weights(const std::vector<Piece>& pieces) {
  upload_weights(pieces, index_, line().stream());
}

void CudaDevice::fill_zero(void* data, size_t bytes) {
  if (bytes) EXECUTORCH_AOTI_CUDA_CHECK(cudaMemsetAsync(data, 0, bytes, line().stream()));
}

std::vector<Tensor> CudaDevice::call(CompiledModel& model, const Call& call) {
  if (step) return run_step(model, call), std::vector<Tensor>();
  if (!call.queued && queue().has_queued_calls) finish();
  queue().has_queued_calls = call.queued;
  if (timeline) timestamps_.emplace(timeline->size());
  std::vector<Tensor> outputs = run(model, call);
  if (timeline) std::exchange(timestamps_, std::nullopt)->collect(*timeline, line().stream());
  if (!call.queued && queue().has_checks()) {
    if (call.results_in == Place::kCuda) wait();  // Results on the host have been waited for.
    queue().raise_fault();
  }
  return outputs;
}

std::vector<Tensor> CudaDevice::run(CompiledModel& model, const Call& call) {
  const auto on_gpu = [](const Input& input) { return input.tensor.place == Place::kCuda; };
  try {
    const std::vector<Tensor> inputs = place_inputs(call.inputs);
    if (call.results_in == Place::kCuda ||
        std::any_of(call.inputs.begin(), call.inputs.end(), on_gpu)) {
      follow(static_cast<cudaStream_t>(call.caller_stream));
    }
    mark(kCopyInputs);
    // A call that returns without waiting leaves its upload queued, and the staging memory taken.
    const Source source = upload(call.inputs, inputs);
    mark("");
    if (source != Source::kDevice && call.results_in == Place::kCuda) {
      uploaded_.record(line().stream());
      upload_in_flight_ = true;
      if (source == Source::kCallers) uploaded_.synchronize();
    }
    const auto results = timeline ? run_profiled(model, inputs)
                                  : graphs_.run(model, inputs, nullptr, line().stream());
    mark(kCopyOutputs);
    std::vector<Tensor> outputs = deliver(results, call);
    mark("");
    return outputs;
  } catch (...) {
    // Queued work may still read the caller's tensors.
    EXECUTORCH_AOTI_CUDA_WARN(cudaStreamSynchronize(line().stream()));
    arena_.forget_need();
    // A bad value is the likelier cause, and must not outlive this call.
    if (!call.queued) queue().raise_fault();
    throw;
  }
}

void CudaDevice::run_step(CompiledModel& model, const Call& call) {
  queue().has_queued_calls = true;
  Lane& lane = lanes_[step->lane];
  lane.earlier_faults = queue().faults_raised;
  try {
    const std::vector<Tensor> inputs = place_inputs(call.inputs);
    copy_bytes(step->plan, step->plan_on_host, step->plan_bytes, line().stream());
    // With pages, the model takes its tokens from the rows.
    if (step->layers->empty()) upload(call.inputs, inputs);
    const std::vector<Tensor> results = graphs_.run(model, inputs, step->plan, line().stream());
    const Tensor& logits = step->logits_in(results, inputs[0].sizes[0]);
    if (step->draws) draw_tokens(step->draws, logits, line().stream());
    lane.ended.record(line().stream());
  } catch (...) {
    arena_.forget_need();
    finish();
    throw;
  }
}

void CudaDevice::check_step(int lane) {
  if (queue().has_fault()) finish();
  AOTI_CHECK(queue().faults_raised == lanes_[lane].earlier_faults, InvalidState,
             "a call of the model failed while this answer was decoded. Ask again");
}

// In a graph if other calls are, so that the times are not those of launching.
std::vector<Tensor> CudaDevice::run_profiled(CompiledModel& model,
                                             const std::vector<Tensor>& inputs) {
  if (!graphs_.has_graph_for(inputs)) return model.run(inputs);
  std::vector<Tensor> results;
  const Graph graph(line().stream(), [&] { results = model.run(inputs); });
  graph.launch(line().stream());
  return results;
}

void CudaDevice::follow(cudaStream_t caller) {
  cudaStreamCaptureStatus status;
  EXECUTORCH_AOTI_CUDA_CHECK(cudaStreamIsCapturing(caller, &status));
  AOTI_CHECK(status == cudaStreamCaptureStatusNone, InvalidArgument,
             "the caller's stream is being captured. Call the model outside the capture: it "
             "captures graphs of its own");
  handover_.order(caller, line().stream());
}

// Inputs are always copied: the copy is aligned, has the layout that the model expects, and is at
// an address that a graph can keep.
std::vector<Tensor> CudaDevice::place_inputs(const std::vector<Input>& inputs) {
  std::vector<size_t> offsets{0};
  for (const Input& input : inputs) {
    offsets.push_back(offsets.back() + room_for(input.tensor));
  }
  if (offsets.back() > inputs_.size || arena_.outgrown()) {
    wait();
    graphs_.clear();
    inputs_.reserve(offsets.back(), allocate_device);
    if (arena_.outgrown()) arena_.grow();
  }
  std::vector<Tensor> placed;
  for (const auto& [tensor, strides] : inputs) {
    placed.push_back(Tensor::borrow(inputs_.at(offsets[placed.size()]), tensor.sizes, strides,
                                    tensor.dtype, Place::kCuda));
  }
  return placed;
}

CudaDevice::Source CudaDevice::upload(const std::vector<Input>& inputs,
                                      const std::vector<Tensor>& placed) {
  size_t staged_bytes = 0;
  std::vector<Route> routes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Route route = routes.emplace_back(route_for(placed[i], inputs[i].tensor));
    if (route == Route::kStaged || route == Route::kInPieces) staged_bytes += room_for(placed[i]);
  }
  if (staged_bytes && std::exchange(upload_in_flight_, false)) uploaded_.synchronize();
  staging_.reserve(staged_bytes, allocate_pinned);
  Source source = staged_bytes ? Source::kStaging : Source::kDevice;

  // Staged neighbours go up together: these bytes of the staging memory, to this address.
  size_t begin = 0;
  size_t end = 0;
  void* to = nullptr;
  const auto flush = [&] {
    if (begin < end) copy_bytes(to, staging_.at(begin), end - begin, line().stream());
    begin = end = round_up(end, kInputAlignment);
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& from = inputs[i].tensor;
    if (from.numel() == 0) continue;
    if (routes[i] == Route::kStaged) {
      if (begin == end) to = placed[i].data();
      const size_t offset = round_up(end, kInputAlignment);
      end = offset + from.nbytes();
      copy_on_host(Tensor::borrow(staging_.at(offset), from.sizes, placed[i].strides, from.dtype,
                                  Place::kHost),
                   from);
      continue;
    }
    flush();
    if (routes[i] == Route::kOnDevice) {
      copy_on_device(placed[i], from, line().stream());
    } else if (routes[i] == Route::kInPieces) {
      upload_through(staging_.at(begin), placed[i].data(), from.data(), from.nbytes(), threads,
                     line().stream());
      begin = end += room_for(from);
    } else {
      copy_bytes(placed[i].data(), from.data(), from.nbytes(), line().stream());
      source = Source::kCallers;
    }
  }
  flush();
  return source;
}

Tensor CudaDevice::start_download(const Tensor& result) {
  Tensor pinned = from_pool(pinned_results_, result, Place::kHost, nullptr);
  if (result.place == Place::kHost) {
    copy_on_host(pinned, result);
  } else if (result.is_contiguous()) {
    copy_bytes(pinned.data(), result.data(), result.nbytes(), line().stream());
  } else if (!download_rows(pinned.data(), result, line().stream())) {
    // Not through the arena, where a replayed graph's other outputs are not marked as taken.
    const Tensor dense = from_pool(device_results_, result, Place::kCuda, line().stream());
    copy_on_device(dense, result, line().stream());
    copy_bytes(pinned.data(), dense.data(), dense.nbytes(), line().stream());
  }
  return pinned;
}

std::vector<Tensor> CudaDevice::deliver(const std::vector<Tensor>& results, const Call& call) {
  const auto caller = static_cast<cudaStream_t>(call.caller_stream);
  std::vector<Tensor> outputs;
  if (call.results_in == Place::kCuda) {
    for (const Tensor& result : results) {
      copy(outputs.emplace_back(from_pool(device_results_, result, Place::kCuda, caller)), result);
    }
    handover_.order(line().stream(), caller);
    return outputs;
  }

  std::vector<std::optional<Tensor>> downloads;
  for (const Tensor& result : results) {
    const Tensor& output = outputs.emplace_back(
        call.destination ? call.destination(outputs.size(), result) : Tensor{});
    // Another delegate's queued work may still be using that memory.
    if (output.place == Place::kCuda) follow(caller), copy(output, result);
    downloads.push_back(output.place == Place::kCuda ? std::nullopt
                                                     : std::optional(start_download(result)));
  }
  wait();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!downloads[i]) continue;
    const Tensor& pinned = *downloads[i];
    if (!call.destination && pinned.nbytes() >= kSmallestPinnedResult &&
        pinned_results_.bytes_in_use() <= kMaxPinnedLent) {
      outputs[i] = pinned;
      continue;
    }
    if (!call.destination) outputs[i] = host_tensor(pinned.sizes, pinned.dtype);
    copy_on_host(outputs[i], pinned);
  }
  return outputs;
}

std::shared_ptr<void> CudaDevice::detach() noexcept {
  std::shared_ptr<void> entered;
  try {
    entered = enter();
    wait();
  } catch (const std::exception&) {
    // The GPU has failed or the process is ending, so no work is left to wait for.
  }
  graphs_.clear();
  return entered;
}

}  // namespace executorch_aoti::cuda
