#pragma once

#include <string>

namespace executorch_aoti {

// Inductor's vectorised loops call SLEEF, and count on libtorch to hold it. This gives a function
// of the same meaning for one of those names, such as Sleef_tanhf8_u10, or null.
void* find_vector_math(const std::string& name);

}  // namespace executorch_aoti
