#include "host/vector_math.h"

// Host programs are exported on Linux and for Linux.
void* executorch_aoti::find_vector_math(const std::string&) { return nullptr; }
