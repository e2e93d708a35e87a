set(common INIT init.pbtxt FETCH y OPTIONS --seed 1)
doppio_compile(perceptron NET perceptron.pbtxt SHAPE x=1x32 ${common})
doppio_compile(lstm NET lstm.pbtxt SHAPE x=1x1x16 h=1x1x16 c=1x1x16 CARRY h=next_h c=next_c ${common})
doppio_compile(kalman NET kalman.pbtxt SHAPE x=3x1 mean=6x1 covariance=6x6
               CARRY mean=next_mean covariance=next_covariance ${common})
foreach(net perceptron lstm kalman)
  target_compile_options(${net} PRIVATE -O2 -march=native)
  set_target_properties(${net} PROPERTIES EXCLUDE_FROM_ALL ON)
endforeach()

add_executable(small_nets EXCLUDE_FROM_ALL main.cc steps.cc)
set_source_files_properties(steps.cc PROPERTIES COMPILE_OPTIONS "-O3;-march=native;-w")
target_compile_definitions(small_nets PRIVATE FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(small_nets PRIVATE doppio Eigen3::Eigen perceptron lstm kalman)
