# The shared library, which the program and plugins link, and the same objects as a static one.

# Headers are included as doppio/core/tensor.h, in the tree as once installed.
set(tree_headers ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${tree_headers}/doppio)
foreach(folder cli core examples operators proto python tests workspace)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${tree_headers}/doppio/${folder} SYMBOLIC)
endforeach()

set(generated ${PROJECT_BINARY_DIR}/generated)
set(schema ${generated}/doppio/proto/doppio.pb)
file(MAKE_DIRECTORY ${generated}/doppio/proto)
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
set_source_files_properties(${schema_sources} PROPERTIES COMPILE_OPTIONS "-w;$<$<CONFIG:Release>:-Os>")
# All the messages of nets are public.
set_property(SOURCE ${schema}.cc APPEND PROPERTY COMPILE_OPTIONS -fvisibility=default)
set(descriptors ${generated}/doppio/proto/doppio.descriptors)
add_custom_command(
  OUTPUT ${descriptors}.inc
  COMMAND protobuf::protoc -I ${tree_headers} --descriptor_set_out ${descriptors}
          ${tree_headers}/doppio/proto/doppio.proto
  COMMAND ${CMAKE_COMMAND} -Dinput=${descriptors} -Doutput=${descriptors}.inc
          -P ${PROJECT_SOURCE_DIR}/cmake/bytes_as_numbers.cmake
  DEPENDS proto/doppio.proto)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS core/*.cc operators/*.cc proto/*.cc workspace/*.cc)
list(FILTER sources EXCLUDE REGEX "/operators/kernels/cuda/[^/]*$")
add_library(doppio SHARED ${sources} ${schema_sources} ${descriptors}.inc)
add_library(doppio::doppio ALIAS doppio)
target_compile_features(doppio PUBLIC cxx_std_20)
target_include_directories(doppio PUBLIC $<BUILD_INTERFACE:${tree_headers}>)
target_include_directories(doppio SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_compile_options(doppio PRIVATE -fno-math-errno -fno-semantic-interposition
                       -fvisibility=hidden -fvisibility-inlines-hidden -fopenmp-simd -ffunction-sections -fdata-sections)
# Padding before functions and jumps' targets, and the unwinding tables of split functions, each take a hundredth of the
# library.
target_compile_options(doppio PRIVATE
                       "$<$<CXX_COMPILER_ID:GNU>:-fno-align-functions;-fno-align-jumps;-fno-reorder-blocks-and-partition>")
# The linker would merge Eigen's templates with a host's, which may be built for other vectors and alignments.
target_compile_definitions(doppio PRIVATE Eigen=DoppioEigen)
target_compile_definitions(doppio PUBLIC ${fmt_definitions})
# The pool's threads outlive a dlclose, so their code must stay.
target_link_options(doppio PRIVATE LINKER:-Bsymbolic-functions LINKER:--no-undefined LINKER:-z,nodelete)
target_link_options(doppio PRIVATE LINKER:--gc-sections LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/doppio.map)
set_property(TARGET doppio APPEND PROPERTY LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/doppio.map)
target_link_libraries(doppio
  PUBLIC fmt::fmt protobuf::libprotobuf
  PRIVATE Eigen3::Eigen hwy::hwy glog::glog Threads::Threads ZLIB::ZLIB
          nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

# A static program links whole objects, and wants only some of these. Highway's files also include themselves.
list(FILTER sources EXCLUDE REGEX "/(operators/kernels(/cpu)?|workspace(/serving)?)/[^/]*$")
doppio_compile_by_folder(doppio ${sources})

file(GLOB_RECURSE cpu_kernels CONFIGURE_DEPENDS operators/kernels/cpu/*.cc)
set_source_files_properties(${cpu_kernels} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
# These only need their loops of fixed length unrolled. The rest of -O3 would double their size, and gain nothing.
list(FILTER cpu_kernels INCLUDE REGEX "/(cholesky.*|.*_lanes|column_kernels|lu_rows|secular|triangular_solve)\\.cc$")
set_source_files_properties(${cpu_kernels} PROPERTIES COMPILE_OPTIONS
                            $<$<AND:$<CONFIG:Release>,$<CXX_COMPILER_ID:GNU>>:-fpeel-loops>)

# These folders do no arithmetic of their own in a run, so their units are built for size, as are a few files.
set(workspace_folders check compile distributed export function inspect io kfac layers math onnx operators passes policy train transform)
list(TRANSFORM workspace_folders PREPEND workspace_)
foreach(folder ${workspace_folders} operators_attention operators_conv operators_einsum operators_linalg operators_recurrent)
  set_source_files_properties(${PROJECT_BINARY_DIR}/CMakeFiles/doppio.dir/Unity/unity_${folder}_cxx.cxx
                              PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
endforeach()
set(set_up backward inference_form load optimizers plan run_operator serving/declarations)
list(TRANSFORM set_up REPLACE ".+" "workspace/\\0.cc")
set_source_files_properties(${set_up} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
# The same goes for these files of other folders, which neither a run nor the making of a plan spends time in. Each
# folder's are a unit of their own.
function(doppio_build_for_size folder)
  list(TRANSFORM ARGN REPLACE ".+" "${folder}/\\0.cc" OUTPUT_VARIABLE files)
  string(MAKE_C_IDENTIFIER ${folder}/set_up group)
  set_source_files_properties(${files} PROPERTIES UNITY_GROUP ${group})
  set_source_files_properties(${PROJECT_BINARY_DIR}/CMakeFiles/doppio.dir/Unity/unity_${group}_cxx.cxx
                              PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
endfunction()
doppio_build_for_size(core builder examples schema)
doppio_build_for_size(core/internal log text)
doppio_build_for_size(core/sys control_group file process)
doppio_build_for_size(proto net_file text_format)
doppio_build_for_size(operators/kernels/formula derivative syntax)
doppio_build_for_size(workspace/executor compiled_body fold_inverse ported_graph stage)
doppio_build_for_size(workspace/graph analysis differentiate expand incremental_inference jacobian matcher net_def
                      recompute region region_def region_gradient)
# These have loops of their own.
set_source_files_properties(workspace/transform/block_matrix.cc operators/attention/fused.cc
                            operators/linalg/plain_matrix.cc workspace/io/table.cc workspace/io/table_cells.cc
                            workspace/io/column_values.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Under -march with AVX-512, g++ 12 warns of its own _mm512_undefined wherever Eigen uses it.
file(GLOB eigen_kernels CONFIGURE_DEPENDS operators/kernels/linalg/*.cc)
set_source_files_properties(${eigen_kernels} PROPERTIES COMPILE_OPTIONS
                            "$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>")

set_target_properties(doppio PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

add_library(doppio_static STATIC $<TARGET_OBJECTS:doppio>)
add_library(doppio::static ALIAS doppio_static)
add_dependencies(doppio_static doppio)
set_target_properties(doppio_static PROPERTIES OUTPUT_NAME doppio EXPORT_NAME static LINKER_LANGUAGE CXX)
target_compile_definitions(doppio_static INTERFACE ${fmt_definitions})
target_link_options(doppio_static INTERFACE LINKER:-z,nodelete)
target_compile_features(doppio_static INTERFACE cxx_std_20)
target_include_directories(doppio_static INTERFACE $<BUILD_INTERFACE:${tree_headers}>)
target_include_directories(doppio_static SYSTEM INTERFACE $<BUILD_INTERFACE:${generated}>)
target_link_libraries(doppio_static
  PUBLIC fmt::fmt protobuf::libprotobuf
  PRIVATE hwy::hwy glog::glog Threads::Threads ZLIB::ZLIB ${CMAKE_DL_LIBS})
