#pragma once

#include <nanobind/nanobind.h>

namespace executorch_aoti {

void bind_engine(nanobind::module_& m);

}  // namespace executorch_aoti
