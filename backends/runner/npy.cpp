#include "runner/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <fstream>
#include <map>

#include "common/failure.h"

namespace executorch_aoti {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMaxDimensions = 16;

const std::map<std::string_view, DType> kDTypes = {
    {"|b1", DType::k_bool},      {"|u1", DType::k_uint8},       {"|i1", DType::k_int8},
    {"<u2", DType::k_uint16},    {"<i2", DType::k_int16},       {"<u4", DType::k_uint32},
    {"<i4", DType::k_int32},     {"<u8", DType::k_uint64},      {"<i8", DType::k_int64},
    {"<f2", DType::k_float16},   {"<f4", DType::k_float32},     {"<f8", DType::k_float64},
    {"<c8", DType::k_complex64}, {"<c16", DType::k_complex128},
};

// The text of the header's entry `key`, between the delimiters that follow it.
std::string_view entry(std::string_view header, std::string_view key, char open, char close) {
  const size_t at = header.find(key);
  const size_t start = at == header.npos ? at : header.find(open, at + key.size());
  const size_t end = start == header.npos ? start : header.find(close, start + 1);
  return end == header.npos ? "?" : header.substr(start + 1, end - start - 1);
}

}  // namespace

Tensor parse_npy(std::string_view bytes, const std::string& name) {
  const auto require = [&](bool condition, const char* otherwise) {
    AOTI_CHECK(condition, InvalidArgument, name, " ", otherwise, ". Write it with numpy.save");
  };
  require(bytes.size() >= 12 && bytes.substr(0, kMagic.size()) == kMagic, "is not a .npy file");
  const size_t length_size = bytes[6] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, bytes.data() + 8, length_size);
  bytes.remove_prefix(8 + length_size);
  require(length <= bytes.size(), "is cut short");
  const std::string_view header = bytes.substr(0, length);
  bytes.remove_prefix(length);

  const auto dtype = kDTypes.find(entry(header, "'descr'", '\'', '\''));
  require(dtype != kDTypes.end(), "does not hold little-endian numbers");
  Shape sizes;
  for (std::string_view rest = entry(header, "'shape'", '(', ')'); !rest.empty();) {
    const auto parsed =
        std::from_chars(rest.data(), rest.data() + rest.size(), sizes.emplace_back());
    require(parsed.ec == std::errc() && sizes.size() <= kMaxDimensions, "has a damaged shape");
    rest.remove_prefix(
        std::min(rest.size(), rest.find_first_not_of(", ", parsed.ptr - rest.data())));
  }
  std::vector<uint8_t> order;
  if (header.find("'fortran_order': True") != header.npos) {
    for (size_t d = sizes.size(); d-- > 0;) order.push_back(static_cast<uint8_t>(d));
  }
  return make_tensor(sizes, strides_in_order(sizes, order), dtype->second, Place::kHost,
                     [&](size_t size) {
                       require(size <= bytes.size(), "is cut short");
                       Memory memory = allocate_host(size);
                       bytes.copy(static_cast<char*>(memory.get()), size);
                       return memory;
                     });
}

Tensor read_npy(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  AOTI_CHECK(file, NotFound, path.string(), " cannot be read. Check the path");
  return parse_npy(concat(file.rdbuf()), path.string());
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const Tensor dense = host_tensor(
      tensor.sizes, tensor.dtype == DType::k_bfloat16 ? DType::k_float32 : tensor.dtype);
  copy_on_host(dense, tensor);
  const auto dtype = std::find_if(kDTypes.begin(), kDTypes.end(),
                                  [&](const auto& each) { return each.second == dense.dtype; });
  AOTI_CHECK(dtype != kDTypes.end(), NotSupported, "NumPy has no ", name_of(dense.dtype));
  std::string header = concat("{'descr': '", dtype->first, "', 'fortran_order': False, 'shape': (");
  for (int64_t size : dense.sizes) header += concat(size, ", ");
  header += "), }";
  constexpr size_t kPrefixSize = 10;
  header.resize(round_up(kPrefixSize + header.size() + 1, 64) - kPrefixSize - 1, ' ');
  header += '\n';

  std::ofstream file(path, std::ios::binary);
  file << kMagic << '\1' << '\0' << static_cast<char>(header.size() & 0xff)
       << static_cast<char>(header.size() >> 8) << header
       << std::string_view(dense.data<char>(), dense.nbytes()) << std::flush;
  AOTI_CHECK(file, AccessFailed, path.string(),
             " could not be written. Check space and permissions");
}

}  // namespace executorch_aoti
