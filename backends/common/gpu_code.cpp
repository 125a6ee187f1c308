#include "common/gpu_code.h"

#include <charconv>
#include <cstring>
#include <map>

#include "common/failure.h"

namespace executorch_aoti {
namespace {

// A cubin is a 64-bit ELF file for the machine EM_CUDA.
constexpr std::string_view kElfMagic = "\177ELF\2\1\1";
constexpr size_t kAbiField = 8, kMachineField = 18, kVersionField = 20, kFlagsField = 48;
constexpr size_t kElfHeaderBytes = 64;
constexpr uint16_t kCudaMachine = 190;

// Before this ABI the header's version is the toolkit's, as in 129. From it on, a note says it.
constexpr uint8_t kFirstAbiWithNotes = 8;
constexpr std::string_view kToolkitNote = "Cuda compilation tools, release ";

template <class T>
T field_of(std::string_view cubin, size_t offset) {
  T value;
  std::memcpy(&value, cubin.data() + offset, sizeof(value));
  return value;
}

uint32_t noted_major(std::string_view cubin) {
  uint32_t major = 0;
  if (const size_t note = cubin.find(kToolkitNote); note != cubin.npos) {
    std::from_chars(cubin.data() + note + kToolkitNote.size(), cubin.data() + cubin.size(), major);
  }
  return major;
}

// By architecture, the major release of the CUDA that assembled the kernels.
std::map<uint32_t, uint32_t> assemblers(std::string_view library) {
  std::map<uint32_t, uint32_t> majors;
  for (size_t at = library.find(kElfMagic), next; at != library.npos; at = next) {
    next = library.find(kElfMagic, at + 1);
    const std::string_view cubin = library.substr(at, next - at);
    if (cubin.size() < kElfHeaderBytes ||
        field_of<uint16_t>(cubin, kMachineField) != kCudaMachine) {
      continue;
    }
    const bool has_notes = field_of<uint8_t>(cubin, kAbiField) >= kFirstAbiWithNotes;
    uint32_t& major = majors[field_of<uint8_t>(cubin, kFlagsField + has_notes)];
    major = std::max(
        major, has_notes ? noted_major(cubin) : field_of<uint32_t>(cubin, kVersionField) / 10);
  }
  return majors;
}

}  // namespace

void require_driver_for(std::string_view library, uint32_t gpu, uint32_t driver) {
  uint32_t needed = 0;
  for (const auto& [compiled, major] : assemblers(library)) {
    if (runs_on(compiled, gpu, driver)) needed = major;  // The driver takes the latest that runs.
  }
  AOTI_CHECK(needed <= driver / 1000, DelegateInvalidCompatibility,
             "this program's kernels for sm_", gpu, " need a driver for CUDA ", needed,
             ", and this one is for CUDA ", driver / 1000, ".", driver % 1000 / 10,
             ". Update the driver, or export the program on this machine");
}

}  // namespace executorch_aoti
