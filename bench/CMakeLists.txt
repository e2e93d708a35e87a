foreach(name long_expressions long_nets new_shapes recurrent_step)
  add_executable(${name} EXCLUDE_FROM_ALL ${name}.cc)
  target_link_libraries(${name} PRIVATE doppio)
endforeach()

# For bench/run. Unlike the library, it is built for this machine's own instructions.
add_library(eigen_peer MODULE EXCLUDE_FROM_ALL eigen.cc)
set_target_properties(eigen_peer PROPERTIES PREFIX "" OUTPUT_NAME eigen CXX_STANDARD 20)
target_compile_options(eigen_peer PRIVATE -march=native -fopenmp -w)
target_link_libraries(eigen_peer PRIVATE Eigen3::Eigen -fopenmp)

add_subdirectory(compiled)
