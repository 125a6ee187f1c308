#include "runner/options.h"

#include <sstream>

namespace executorch_aoti {

const char kUsage[] = R"(usage: executor_runner MODEL.pte [options]

Runs a program. A .pte holds native code: run only files that you trust.

  --data FILE.ptd     the weights (default: the .ptd beside the program)
  --library FILE      a shared library with kernels of custom operators; may be repeated
  --method NAME       the method (default: forward, else the first)
  --gpu N             the GPU (default: the one that the program names)
  --input FILE.npy    the next input (default: ones); float32 serves for half precision
  --expect FILE.npy   the next expected output; a larger error than the tolerance fails
  --tolerance X       for the norm of the difference over the norm (default: 1e-4)
  --output-dir DIR    write the outputs there, as output_N.npy
  --repeat N          run N times, and print the median time of a call
)";

namespace {

template <class Number>
Number number(const std::string& flag, const std::string& text, Number least) {
  std::istringstream stream(text);
  Number value;
  if (!(stream >> value) || !stream.eof() || value < least) {
    throw UsageError(flag + " takes a number of at least " +
                     std::to_string(static_cast<int>(least)) + ", not '" + text + "'");
  }
  return value;
}

}  // namespace

Options parse_options(const std::vector<std::string>& arguments) {
  Options options;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    const size_t equals = argument.find('=');
    const std::string flag = argument.substr(0, equals);
    const auto value = [&] {
      if (equals != argument.npos) return argument.substr(equals + 1);
      if (++i == arguments.size()) throw UsageError(flag + " needs a value");
      return arguments[i];
    };
    if (flag == "--help" || flag == "-h") {
      options.help = true;
    } else if (flag == "--data") {
      options.data = value();
    } else if (flag == "--library") {
      options.libraries.emplace_back(value());
    } else if (flag == "--method") {
      options.method = value();
    } else if (flag == "--gpu") {
      options.gpu = number(flag, value(), 0);
    } else if (flag == "--input") {
      options.inputs.emplace_back(value());
    } else if (flag == "--expect") {
      options.expected.emplace_back(value());
    } else if (flag == "--tolerance") {
      options.tolerance = number(flag, value(), 0.0);
    } else if (flag == "--output-dir") {
      options.output_folder = value();
    } else if (flag == "--repeat") {
      options.repeat = number(flag, value(), 1);
    } else if (argument.rfind('-', 0) == 0 || !options.program.empty()) {
      throw UsageError("unknown argument '" + argument + "'");
    } else {
      options.program = argument;
    }
  }
  if (options.program.empty() && !options.help) throw UsageError("no program was given");
  return options;
}

}  // namespace executorch_aoti
