# The build of scripts/build-sanitized. Compiling takes far longer than the tests, so nothing is
# optimised and common headers are precompiled.

set(ignored ${CMAKE_CURRENT_LIST_DIR}/ignored.txt)
set(common <algorithm> <cmath> <filesystem> <map> <numeric> <set> <unordered_map> <unordered_set>
    <fmt/format.h> <doppio/core/operator.h> <doppio/proto/doppio.pb.h>)
set(checks -fsanitize=${DOPPIO_SANITIZE} -fno-sanitize-recover=all -fsanitize-ignorelist=${ignored})
set(counters)
if(DOPPIO_SANITIZE MATCHES thread)
  list(APPEND checks -D__SANITIZE_THREAD__)
elseif(DOPPIO_SANITIZE MATCHES address)
  list(APPEND checks -fno-sanitize=vptr,function -fsanitize-address-use-after-return=never
       -fsanitize-address-outline-instrumentation -D_GLIBCXX_ASSERTIONS -D__SANITIZE_ADDRESS__)
  set(counters -fsanitize=fuzzer-no-link -fsanitize-coverage-ignorelist=${ignored})
  add_executable(fuzzer EXCLUDE_FROM_ALL fuzz/main.cc)
  target_link_libraries(fuzzer PRIVATE fuzz_targets -fsanitize=fuzzer)

  # A kernel's locals are mostly vectors in registers, and guarding each would cost the most.
  file(GLOB kernels ${PROJECT_SOURCE_DIR}/operators/kernels/cpu/*.cc)
  set_property(SOURCE ${kernels} TARGET_DIRECTORY doppio APPEND PROPERTY COMPILE_OPTIONS
               -fno-sanitize=fuzzer-no-link,null,alignment,pointer-overflow
               -fno-sanitize-address-use-after-scope -mllvm=-asan-stack=0)
  set_property(SOURCE ${kernels} TARGET_DIRECTORY doppio PROPERTY SKIP_PRECOMPILE_HEADERS ON)
endif()

# The references' matrix product would take most of the tests' time.
set_source_files_properties(${PROJECT_SOURCE_DIR}/operators/linalg/plain_matrix.cc TARGET_DIRECTORY doppio
                            PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

get_directory_property(programs BUILDSYSTEM_TARGETS)
list(REMOVE_ITEM programs test_programs)
foreach(target doppio doppio_cli ${programs})
  target_compile_options(${target} PRIVATE ${checks})
  target_link_options(${target} PRIVATE -fsanitize=${DOPPIO_SANITIZE})
endforeach()
target_compile_options(doppio PRIVATE ${counters})
# The sanitizers' functions are in the programs.
target_link_options(doppio PRIVATE LINKER:-z,undefs LINKER:--unresolved-symbols=ignore-all)

target_precompile_headers(doppio PRIVATE ${common})
target_precompile_headers(doppio_cli PRIVATE ${common})
list(FILTER programs INCLUDE REGEX "_test$")
list(POP_FRONT programs first)
target_precompile_headers(${first} PRIVATE ${common} <gmock/gmock.h>)
foreach(test ${programs})
  target_precompile_headers(${test} REUSE_FROM ${first})
endforeach()
