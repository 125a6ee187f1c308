#include <dlfcn.h>

#include <cmath>
#include <map>

#include "common/failure.h"
#include "host/vector_math.h"

namespace executorch_aoti {
namespace {

using Table = std::map<std::string, void*>;

// clang-format off
#define AOTI_UNARY_MATH(X) \
  X(acos) X(acosh) X(asin) X(asinh) X(atan) X(atanh) X(cos) X(cosh) X(erf) X(erfc) X(exp) \
  X(exp2) X(expm1) X(lgamma) X(log) X(log10) X(log1p) X(log2) X(sin) X(sinh) X(tan) X(tanh)
// clang-format on
#define AOTI_BINARY_MATH(X) X(atan2) X(copysign) X(fmod) X(hypot) X(nextafter) X(pow)

// One lane at a time. The attribute decides which registers a vector is passed in.
#define AOTI_DEFINE_LANES(Name, bytes, attribute)                      \
  template <class T>                                                   \
  struct Name {                                                        \
    static constexpr size_t kCount = bytes / sizeof(T);                \
    typedef T Vector __attribute__((vector_size(bytes)));              \
    template <T (*function)(T)>                                        \
    attribute static Vector unary(Vector x) {                          \
      for (size_t i = 0; i < kCount; ++i) x[i] = function(x[i]);       \
      return x;                                                        \
    }                                                                  \
    template <T (*function)(T, T)>                                     \
    attribute static Vector binary(Vector x, Vector y) {               \
      for (size_t i = 0; i < kCount; ++i) x[i] = function(x[i], y[i]); \
      return x;                                                        \
    }                                                                  \
  }

// glibc's vector library passes arguments in the same way, and is several times as fast.
void add(Table& table, const std::string& name, const char* arguments, char isa, bool is_float,
         size_t lanes, void* lane_by_lane) {
  static void* const library = dlopen("libmvec.so.1", RTLD_NOW | RTLD_LOCAL);
  const std::string symbol =
      concat("_ZGV", isa, 'N', lanes, arguments, '_', name, is_float ? "f" : "");
  void* found = library ? dlsym(library, symbol.c_str()) : nullptr;
  table[concat("Sleef_", name, is_float ? 'f' : 'd', lanes)] = found ? found : lane_by_lane;
}

#define AOTI_ADD(name, kind, arguments)                                  \
  add(table, #name, arguments, isa, true, Lanes<float>::kCount,          \
      reinterpret_cast<void*>(&Lanes<float>::template kind<::name##f>)); \
  add(table, #name, arguments, isa, false, Lanes<double>::kCount,        \
      reinterpret_cast<void*>(&Lanes<double>::template kind<::name>));
#define AOTI_ADD_UNARY(name) AOTI_ADD(name, unary, "v")
#define AOTI_ADD_BINARY(name) AOTI_ADD(name, binary, "vv")

// `isa` is the instruction set's letter in the vector function ABI.
template <template <class> class Lanes>
void add_functions(Table& table, char isa) {
  AOTI_UNARY_MATH(AOTI_ADD_UNARY);
  AOTI_BINARY_MATH(AOTI_ADD_BINARY);
}

#ifdef __x86_64__
AOTI_DEFINE_LANES(Avx2, 32, __attribute__((target("avx2"))));
AOTI_DEFINE_LANES(Avx512, 64, __attribute__((target("avx512f"))));
#else
AOTI_DEFINE_LANES(Neon, 16, );
#endif

Table make_table() {
  Table table;
#ifdef __x86_64__
  add_functions<Avx2>(table, 'd');
  add_functions<Avx512>(table, 'e');
#else
  add_functions<Neon>(table, 'n');
#endif
  return table;
}

}  // namespace

void* find_vector_math(const std::string& name) {
  const std::string prefix = "Sleef_";
  if (name.rfind(prefix, 0) != 0) return nullptr;
  static const Table table = make_table();
  // What follows the next underscore is the accuracy.
  const auto found = table.find(name.substr(0, name.find('_', prefix.size())));
  return found == table.end() ? nullptr : found->second;
}

}  // namespace executorch_aoti
