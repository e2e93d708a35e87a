cmake_minimum_required(VERSION 3.25)
project(doppio VERSION 0.2.0 LANGUAGES CXX
        DESCRIPTION "A small, fast runtime that runs and trains models inside your program")

option(DOPPIO_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(DOPPIO_PYTHON "Build the Python package, with the nanobind that Python finds" OFF)
option(DOPPIO_UNITY "Compile each folder as one unit: faster from cold, slower after an edit" ON)
option(DOPPIO_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers
                    $<$<BOOL:${DOPPIO_WERROR}>:-Werror>)

include(GNUInstallDirs)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME runtime)
include(cmake/dependencies.cmake)
if(DOPPIO_PORTABLE_LIBRARIES)  # For scripts/build-wheel.
  include(cmake/portable.cmake)
endif()
include(cmake/public_headers.cmake)
include(cmake/unity.cmake)
include(cmake/library.cmake)
include(cmake/mpi.cmake)
include(cmake/cuda.cmake)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cc)
add_executable(doppio_cli ${cli_sources})
doppio_compile_by_folder(doppio_cli ${cli_sources})
set_target_properties(doppio_cli PROPERTIES OUTPUT_NAME doppio
                      INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
target_compile_definitions(doppio_cli PRIVATE DOPPIO_VERSION="${PROJECT_VERSION}")
# The library does the work; this way the program builds faster.
target_compile_options(doppio_cli PRIVATE -O0)
target_link_libraries(doppio_cli PRIVATE doppio gflags glog::glog nlohmann_json::nlohmann_json)

include(cmake/doppio-compile.cmake)
include(cmake/install.cmake)

if(DOPPIO_PYTHON)
  add_subdirectory(python)
endif()

if(DOPPIO_TESTS)
  enable_testing()
  add_subdirectory(bench)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
