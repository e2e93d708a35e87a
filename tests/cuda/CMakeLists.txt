# The CUDA device over an emulator, of which the tests here load one or the other.
file(GLOB emulator_sources CONFIGURE_DEPENDS emulator/*.cc)
add_library(doppio_cuda_emulated MODULE ${emulator_sources})
target_link_libraries(doppio_cuda_emulated PRIVATE doppio_cuda_calls ${DOPPIO_libcudnn.so.9})
target_link_options(doppio_cuda_emulated PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic)
target_compile_options(doppio_cuda_emulated PRIVATE -O1)
set_source_files_properties(emulator/linear_algebra.cc PROPERTIES COMPILE_OPTIONS "-O2;-ftree-vectorize")
add_dependencies(cuda_test doppio_cuda_emulated)
