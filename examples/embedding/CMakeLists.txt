# A project of its own, on an installed Doppio. See docs/embedding.md.
cmake_minimum_required(VERSION 3.25)
project(embedding LANGUAGES C CXX)

find_package(doppio 0.1 REQUIRED COMPONENTS static)
find_package(Threads REQUIRED)

add_executable(fit fit.c)
target_link_libraries(fit PRIVATE doppio::doppio)

add_executable(stream stream.c)
target_link_libraries(stream PRIVATE doppio::doppio)

add_executable(serve serve.cc)
target_link_libraries(serve PRIVATE doppio::doppio Threads::Threads)

add_executable(small small.cc)
target_link_libraries(small PRIVATE doppio::static)
target_link_options(small PRIVATE LINKER:--gc-sections -s)
