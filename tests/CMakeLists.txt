find_package(GTest REQUIRED)

# Each NAME_test.cc is a program of its own, so that one can be built alone. But most of a short file's time would go
# to its headers, so the files of these folders are compiled as one, and make the program FOLDER_test.
set(joined_folders cli compile graph passes executor)
set(own_programs several_machines_test train_test diagnostics_test compiled_nets_test)
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cc)
if(NOT TARGET doppio_cuda)
  list(FILTER test_sources EXCLUDE REGEX "/cuda_[a-z]+_test.cc$")
endif()
set(names)
foreach(source ${test_sources})
  cmake_path(GET source STEM name)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME folder)
  if(folder IN_LIST joined_folders AND NOT name IN_LIST own_programs)
    set(name ${folder}_test)
  endif()
  list(APPEND names ${name})
  list(APPEND ${name}_sources ${source})
endforeach()
list(REMOVE_DUPLICATES names)

add_custom_target(test_programs DEPENDS doppio_cli)
foreach(name ${names})
  add_executable(${name} ${${name}_sources})
  list(LENGTH ${name}_sources count)
  if(count GREATER 1)
    doppio_compile_by_folder(${name} ${${name}_sources})
  endif()
  add_dependencies(test_programs ${name})
  # The library does the arithmetic; unoptimised tests build twice as fast.
  target_compile_options(${name} PRIVATE -O0)
  target_compile_definitions(${name} PRIVATE DOPPIO_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                             DOPPIO_BINARY_DIR="${PROJECT_BINARY_DIR}")
  # Only the static library has what the installed headers do not declare. No test links both, because it would
  # have two registries, and the CUDA module needs the shared one.
  set(included)
  foreach(source ${${name}_sources})
    file(STRINGS ${source} lines REGEX "^#include \"doppio/(core|operators|proto|workspace)/")
    list(APPEND included ${lines})
  endforeach()
  list(TRANSFORM included REPLACE ".*\"doppio/(.*)\"" "\\1")
  list(REMOVE_ITEM included ${public_headers} proto/doppio.pb.h)
  set(library doppio)
  if((included OR name STREQUAL fuzz_targets_test) AND NOT name MATCHES ^cuda_)
    set(library doppio_static)
  endif()
  target_link_libraries(${name} PRIVATE ${library} GTest::gmock GTest::gtest_main
                        nlohmann_json::nlohmann_json ZLIB::ZLIB)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES LABELS program)
endforeach()

target_link_libraries(diagnostics_test PRIVATE glog::glog)

if(TARGET doppio_cuda)
  add_subdirectory(cuda)
endif()

add_test(NAME install_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install_test.sh ${PROJECT_SOURCE_DIR}
                                   ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER})
add_test(NAME embedding_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/embedding_test.sh ${PROJECT_SOURCE_DIR}
                                     ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER} $<CONFIG>)
foreach(plugin first_plugin second_plugin)
  add_library(${plugin} MODULE hosts/plugin.cc)
  target_link_libraries(${plugin} PRIVATE doppio_static)
endforeach()
add_executable(two_plugins hosts/two_plugins.cc)
target_link_libraries(two_plugins PRIVATE ${CMAKE_DL_LIBS})
add_executable(audio_host hosts/audio_host.cc)
target_compile_options(audio_host PRIVATE -fno-exceptions)
target_include_directories(audio_host PRIVATE ${tree_headers})
target_link_libraries(audio_host PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
add_test(NAME hosts_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/hosts_test.sh ${PROJECT_SOURCE_DIR}
                                 ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER})
add_test(NAME includes_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/includes_test.sh)

add_library(fuzz_targets STATIC fuzz/files.cc fuzz/mutate.cc fuzz/nets.cc fuzz/onnx_models.cc
            fuzz/onnx_mutator.cc fuzz/onnx_target.cc fuzz/small.cc)
target_compile_options(fuzz_targets PRIVATE -O0)
target_link_libraries(fuzz_targets PUBLIC doppio_static PRIVATE ZLIB::ZLIB)
target_link_libraries(fuzz_targets_test PRIVATE fuzz_targets)

if(DOPPIO_SANITIZE)
  include(sanitized/sanitized.cmake)
endif()
