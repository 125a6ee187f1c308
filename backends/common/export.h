#pragma once

// For a definition that its shared library exports.
#ifdef _WIN32
#define AOTI_EXPORT __declspec(dllexport)
#else
#define AOTI_EXPORT __attribute__((visibility("default")))
#endif
