# find_package(doppio) gives doppio::doppio. With COMPONENTS testing it also gives
# doppio::testing, which adds GoogleTest and its main for workspace/check/assertions.h.

include(CMakeFindDependencyMacro)
find_dependency(fmt)
find_dependency(Protobuf)
include(${CMAKE_CURRENT_LIST_DIR}/doppio-targets.cmake)

if("testing" IN_LIST doppio_FIND_COMPONENTS AND NOT TARGET doppio::testing)
  find_dependency(GTest)
  add_library(doppio::testing INTERFACE IMPORTED)
  target_link_libraries(doppio::testing INTERFACE doppio::doppio GTest::gtest GTest::gtest_main)
endif()
