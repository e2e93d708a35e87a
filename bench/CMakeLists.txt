foreach(name long_nets new_shapes recurrent_step)
  add_executable(${name} EXCLUDE_FROM_ALL ${name}.cc)
  target_link_libraries(${name} PRIVATE doppio)
endforeach()
