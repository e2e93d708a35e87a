# A project of its own, on an installed Doppio. See docs/custom-operators.md.
cmake_minimum_required(VERSION 3.25)
project(snake LANGUAGES CXX)

find_package(doppio 0.1 REQUIRED)

add_library(snake MODULE snake.cc)
target_link_libraries(snake PRIVATE doppio::doppio)
