// Comes before every source of the extension on Windows, where nanobind would export its exception
// classes. exports.def names the one function that Python needs.
#pragma once

#include <nanobind/nb_python.h>
// After Python's headers, which it reads.
#include <nanobind/nb_defs.h>

#undef NB_EXPORT
#define NB_EXPORT
