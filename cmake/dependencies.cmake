# Each major version of Eigen refuses a request that names another.
find_package(Eigen3 REQUIRED NO_MODULE)
if(Eigen3_VERSION VERSION_LESS 3.4)
  message(FATAL_ERROR "Doppio needs Eigen 3.4 or later, and found ${Eigen3_VERSION}")
endif()
find_package(fmt REQUIRED)
# Debian's fmt 9 has a light fmt::format in fmt/core.h, and no other way to a format string's text than a conversion.
# Version 12 has deprecated both.
if(fmt_VERSION VERSION_GREATER_EQUAL 12)
  set(fmt_definitions -DFMT_DEPRECATED_HEAVY_CORE -DFMT_DEPRECATED=)
endif()
find_package(gflags REQUIRED)
find_package(glog REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
# From version 22 on Protobuf needs Abseil, which only its own package knows. Debian 12 has none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
