# find_package(doppio) gives the shared library, doppio::doppio, and the function doppio_compile. COMPONENTS give more:
#
#   static   doppio::static, the static library
#   testing  doppio::testing, which adds GoogleTest and its main for workspace/check/assertions.h

include(CMakeFindDependencyMacro)
find_dependency(fmt)
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_dependency(Protobuf)
endif()
include(${CMAKE_CURRENT_LIST_DIR}/doppio-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/doppio-compile.cmake)

if("static" IN_LIST doppio_FIND_COMPONENTS)
  find_dependency(glog)
  find_dependency(hwy)
  find_dependency(Threads)
  find_dependency(ZLIB)
  include(${CMAKE_CURRENT_LIST_DIR}/doppio-static.cmake)
endif()

if("testing" IN_LIST doppio_FIND_COMPONENTS AND NOT TARGET doppio::testing)
  find_dependency(GTest)
  add_library(doppio::testing INTERFACE IMPORTED)
  target_link_libraries(doppio::testing INTERFACE doppio::doppio GTest::gtest GTest::gtest_main)
endif()
