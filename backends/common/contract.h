// Written by backends/generate.py from buildkit/data/. Make changes there.
// clang-format off
#pragma once

#include <cstdint>

namespace executorch_aoti::contract {

inline constexpr char kHostBackendId[] = "AotiHostBackend";
inline constexpr char kCudaBackendId[] = "AotiCudaBackend";
inline constexpr char kStockBackendId[] = "CudaBackend";
inline constexpr uint32_t kTagSize = 10;
inline constexpr char kOurPrefix[] = "BKAOTI";
inline constexpr const char* kOurTags[] = {"BKAOTI0003", "BKAOTI0004"};
inline constexpr char kStockPrefix[] = "ETCUDAFQN";
inline constexpr char kStock15Tag[] = "ETCUDAFQN3";
inline constexpr char kStock16Tag[] = "ETCUDAFQN0";
inline constexpr char kSignatureSpec[] = "signature";
inline constexpr char kCustomInfix[] = "_custom_";
inline constexpr uint32_t kMaxVariants = 256;
inline constexpr uint32_t kMaxDimensions = 64;
inline constexpr uint32_t kMaxEntries = 1048576;
inline constexpr uint32_t kMaxStringBytes = 65536;
inline constexpr uint32_t kStandaloneArchitectures[] = {53, 62, 72, 87, 101};
inline constexpr uint32_t kOrin = 87;
inline constexpr uint32_t kDriverWhereOrinJoinsItsFamily = 13020;
inline constexpr uint32_t kFirstOneChipArchitecture = 90;
inline constexpr const char* kWindowsNeighbours[] = {"executorch/lib", "nvidia/cu13/bin/x86_64", "nvidia/cuda_runtime/bin", "nvidia/cuda_nvrtc/bin", "nvidia/cublas/bin", "nvidia/cudnn/bin", "torch/lib"};
inline constexpr const char* kWindowsToolkitFolders[] = {"bin/x64", "bin"};

struct Backend {
  const char* id;
  const char* library;
};
inline constexpr Backend kBackends[] = {
    {"AotiHostBackend", "aoti_host_backend"},
    {"AotiCudaBackend", "aoti_cuda_backend"},
    {"CudaBackend", "aoti_cuda_backend"},
    {"XnnpackBackend", "executorch_backend_xnnpack"},
};

}  // namespace executorch_aoti::contract
