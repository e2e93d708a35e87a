# A project of its own, on an installed Doppio. See docs/custom-operators.md.
cmake_minimum_required(VERSION 3.25)
project(snake LANGUAGES CXX)

if(NOT TARGET doppio::doppio)  # It is there already when Doppio builds its examples.
  find_package(doppio 0.1 REQUIRED)
endif()

add_library(snake MODULE snake.cc)
target_link_libraries(snake PRIVATE doppio::doppio)
