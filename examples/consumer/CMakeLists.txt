# A C++ project that runs a program on the installed delegates. docs/cpp.md has the commands.
cmake_minimum_required(VERSION 3.28)
project(consumer CXX)

add_subdirectory(inference)
add_subdirectory(app)
