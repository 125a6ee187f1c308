#pragma once

#include <string>
#include <vector>

// Runs a program that takes one float32 tensor, and returns its first output. Throws on failure.
std::vector<float> infer(const std::string& program, const std::string& weights,
                         std::vector<float> input);
