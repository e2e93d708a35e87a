# The one shared library that the program, the tests and plugins link.

# Headers are included as doppio/core/tensor.h, in the tree as once installed.
set(tree_headers ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${tree_headers}/doppio)
foreach(folder cli core operators proto tests workspace)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${tree_headers}/doppio/${folder} SYMBOLIC)
endforeach()

set(generated ${PROJECT_BINARY_DIR}/generated)
set(schema ${generated}/doppio/proto/doppio.pb)
file(MAKE_DIRECTORY ${generated})
set(schema_sources)
foreach(stem proto/doppio workspace/onnx/onnx)
  set(output ${generated}/doppio/${stem}.pb)
  add_custom_command(
    OUTPUT ${output}.cc ${output}.h
    COMMAND protobuf::protoc -I ${tree_headers} --cpp_out ${generated}
            ${tree_headers}/doppio/${stem}.proto
    DEPENDS ${stem}.proto)
  list(APPEND schema_sources ${output}.cc)
endforeach()
set_source_files_properties(${schema_sources} PROPERTIES COMPILE_OPTIONS -w)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS core/*.cc operators/*.cc proto/*.cc workspace/*.cc)
add_library(doppio SHARED ${sources} ${schema_sources})
add_library(doppio::doppio ALIAS doppio)
target_compile_features(doppio PUBLIC cxx_std_20)
target_include_directories(doppio PUBLIC $<BUILD_INTERFACE:${tree_headers}>)
target_include_directories(doppio SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_compile_options(doppio PRIVATE -fno-math-errno -fno-semantic-interposition
                       -fvisibility-inlines-hidden)
target_link_options(doppio PRIVATE LINKER:-Bsymbolic-functions LINKER:--no-undefined)
target_link_libraries(doppio
  PUBLIC fmt::fmt protobuf::libprotobuf
  PRIVATE Eigen3::Eigen hwy::hwy OpenMP::OpenMP_CXX PkgConfig::libzip ZLIB::ZLIB
          nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

file(GLOB_RECURSE cpu_kernels CONFIGURE_DEPENDS operators/kernels/cpu/*.cc)
set_source_files_properties(${cpu_kernels} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
