#include <iostream>
#include <iterator>

#include "inference.h"

int main(int count, char** arguments) {
  if (count != 3) {
    std::cerr << "usage: run_model MODEL.pte MODEL.ptd < NUMBERS\n";
    return 2;
  }
  try {
    const std::vector<float> input(std::istream_iterator<float>(std::cin), {});
    std::cout.precision(9);
    for (const float value : infer(arguments[1], arguments[2], input)) std::cout << value << '\n';
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
