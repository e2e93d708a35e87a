add_executable(long_nets EXCLUDE_FROM_ALL long_nets.cc)
target_link_libraries(long_nets PRIVATE doppio)
