#include "host/vector_math.h"

// Programs for Windows are compiled without vector types.
void* executorch_aoti::find_vector_math(const std::string&) { return nullptr; }
