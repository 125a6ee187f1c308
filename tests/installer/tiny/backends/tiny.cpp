#include <executorch_version.h>
#include <torch_version.h>

extern "C" const char* executorch_aoti_built_for() { return TORCH_VERSION " " EXECUTORCH_VERSION; }
