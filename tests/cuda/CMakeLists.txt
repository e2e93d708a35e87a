# The CUDA device's code over an emulator, as a module that the tests here load.
file(GLOB emulator_sources CONFIGURE_DEPENDS emulator/*.cc)
add_library(doppio_cuda_emulated MODULE ${emulator_sources})
target_link_libraries(doppio_cuda_emulated PRIVATE doppio_cuda_calls ${DOPPIO_libcudnn.so.9})
target_link_options(doppio_cuda_emulated PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic)
target_compile_options(doppio_cuda_emulated PRIVATE -O1)
set_source_files_properties(emulator/linear_algebra.cc PROPERTIES COMPILE_OPTIONS "-O2;-ftree-vectorize")
add_dependencies(cuda_nets_test doppio_cuda_emulated)
add_dependencies(cuda_operators_test doppio_cuda_emulated)
