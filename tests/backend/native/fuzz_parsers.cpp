// Feeds the parsers mutations of real files: fuzz_parsers ROUNDS SEED_FILE...
// A file's suffix picks the parser. Each seed must parse; a mutation may only parse or be refused.
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <random>

#include "common/elf_binding.h"
#include "common/failure.h"
#include "common/gpu_code.h"
#include "common/payload.h"
#include "module/outline.h"
#include "runner/npy.h"

using namespace executorch_aoti;

namespace {

using Bytes = std::vector<char>;  // Sized exactly, so that the sanitizer sees any overrun.

std::string_view view(const Bytes& bytes) { return {bytes.data(), bytes.size()}; }

const std::map<std::string, void (*)(Bytes)> kParsers = {
    {".payload",
     [](Bytes bytes) {
       const Payload payload = parse_payload(view(bytes));
       payload.variant_for(90);
       for (const ShapeCondition& condition : payload.conditions) condition.holds({8, 5});
     }},
    {".flatbuffer", [](Bytes bytes) { read_outlines(view(bytes)); }},
    {".npy", [](Bytes bytes) { parse_npy(view(bytes), "input"); }},
    {".so",
     [](Bytes bytes) {
       require_driver_for(view(bytes), 90, 99000);
       recover_input_rules(view(bytes), 2);
       bind_elf_imports(bytes.data(), bytes.size(), [&](const std::string&) { return &bytes; });
     }},
};

Bytes mutate(Bytes bytes, std::mt19937_64& random) {
  constexpr uint64_t kEdges[] = {0, 1, 0x7f, 0xff, 0x7fffffff, 0xffffffff, 1ULL << 62, ~0ULL};
  constexpr size_t kTables = 4096;  // A large file's structure is near its two ends.
  for (int edits = 1 + random() % 4; edits > 0 && !bytes.empty(); --edits) {
    size_t at = random() % std::min(bytes.size(), kTables);
    if (random() % 2) at = bytes.size() - 1 - at;
    const uint64_t value = random() % 2 ? random() : kEdges[random() % std::size(kEdges)];
    std::memcpy(&bytes[at], &value, std::min<size_t>(bytes.size() - at, 1 << random() % 4));
    if (random() % 16 == 0) bytes = Bytes(bytes.begin(), bytes.begin() + at);
  }
  return bytes;
}

}  // namespace

int main(int count, char** arguments) {
  std::mt19937_64 random(0);
  size_t tried = 0;
  size_t refused = 0;
  for (int i = 2; i < count; ++i) {
    const std::filesystem::path path = arguments[i];
    std::ifstream file(path, std::ios::binary);
    const Bytes seed{std::istreambuf_iterator<char>(file), {}};
    const auto parse = kParsers.at(path.extension());
    parse(seed);
    const int rounds = std::stoi(arguments[1]) / (seed.size() > 65536 ? 50 : 1);
    for (int round = 0; round < rounds; ++round, ++tried) {
      try {
        parse(mutate(seed, random));
      } catch (const Failure&) {
        ++refused;
      }
    }
  }
  std::cout << tried << ' ' << refused << '\n';
}
