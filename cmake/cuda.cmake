# The CUDA device: a module beside the library, built if nvcc and NVIDIA's libraries are found.

set(wanted ${PROJECT_IS_TOP_LEVEL})
if(SKBUILD OR CMAKE_CROSSCOMPILING)
  set(wanted OFF)
endif()
option(DOPPIO_CUDA "Build the CUDA device, if nvcc is found" ${wanted})
if(NOT DOPPIO_CUDA)
  return()
endif()

# scripts/install-cuda puts a toolkit in the last of these.
find_program(DOPPIO_NVCC nvcc PATHS /usr/local/cuda/bin ${PROJECT_BINARY_DIR}/cuda/nvidia/cu13/bin)
if(NOT DOPPIO_NVCC)
  message(STATUS "No CUDA device: there is no nvcc")
  return()
endif()
file(REAL_PATH ${DOPPIO_NVCC} toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)

# By their full names, which fix the versions, and are the only ones in NVIDIA's wheels.
set(cuda_libraries)
foreach(name libcudart.so.13 libcublas.so.13 libcusolver.so.12 libcudnn.so.9)
  find_library(DOPPIO_${name} ${name} HINTS ${toolkit}/lib64 ${toolkit}/lib ${toolkit}/../cudnn/lib)
  if(NOT DOPPIO_${name})
    message(STATUS "No CUDA device: there is no ${name}")
    return()
  endif()
  list(APPEND cuda_libraries ${DOPPIO_${name}})
endforeach()
find_path(DOPPIO_CUDNN_HEADERS cudnn.h HINTS ${toolkit}/include ${toolkit}/../cudnn/include)
if(NOT DOPPIO_CUDNN_HEADERS)
  message(STATUS "No CUDA device: there is no cudnn.h")
  return()
endif()

# All but one file is plain C++, which the tests link to an emulator too.
file(GLOB cuda_sources CONFIGURE_DEPENDS operators/kernels/cuda/*.cc)
add_library(doppio_cuda_calls OBJECT ${cuda_sources})
doppio_compile_by_folder(doppio_cuda_calls ${cuda_sources})
set_target_properties(doppio_cuda_calls PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(doppio_cuda_calls SYSTEM PUBLIC ${toolkit}/include ${DOPPIO_CUDNN_HEADERS})
target_link_libraries(doppio_cuda_calls PUBLIC doppio)

# Newer GPUs compile the PTX of sm_90 when they load it. fmt 9 misjudges what nvcc can evaluate.
set(cuda_kernels ${PROJECT_BINARY_DIR}/cuda_kernels.o)
set(fmt_headers $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
add_custom_command(
  OUTPUT ${cuda_kernels}
  COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${DOPPIO_NVCC} -std=c++20 -O2 --expt-relaxed-constexpr
          -ccbin ${CMAKE_CXX_COMPILER} -Xcompiler=-fPIC,-fvisibility=hidden
          "$<$<BOOL:${DOPPIO_WERROR}>:--Werror=all-warnings>"
          --generate-code=arch=compute_80,code=sm_80 "--generate-code=arch=compute_90,code=[sm_90,compute_90]"
          -DFMT_USE_CONSTEXPR=1 -DFMT_CONSTEVAL= -I${tree_headers} "-I$<JOIN:${fmt_headers},;-I>" -MD -MF ${cuda_kernels}.d
          -c ${PROJECT_SOURCE_DIR}/operators/kernels/cuda/kernels.cu -o ${cuda_kernels}
  DEPENDS operators/kernels/cuda/kernels.cu
  DEPFILE ${cuda_kernels}.d
  COMMAND_EXPAND_LISTS VERBATIM)

add_library(doppio_cuda MODULE ${cuda_kernels})
target_link_libraries(doppio_cuda PRIVATE doppio_cuda_calls ${cuda_libraries})
target_link_options(doppio_cuda PRIVATE LINKER:--no-undefined)
set_target_properties(doppio_cuda PROPERTIES LINKER_LANGUAGE CXX INSTALL_RPATH $ORIGIN
                      INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS doppio_cuda DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT cuda OPTIONAL)
