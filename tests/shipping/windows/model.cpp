// Stands where a cross-compiled model does: it imports shims, already while it is being loaded.
#include <string>

extern "C" __declspec(dllimport) int aoti_torch_dtype_float32();
extern "C" int aoti_torch_dtype_int64();  // through a thunk, as without dllimport

static const int at_load = aoti_torch_dtype_float32();
static int calls = 0;

extern "C" __declspec(dllexport) int run() {
  return std::stoi("1000") * ++calls + 10 * at_load + aoti_torch_dtype_int64();
}
