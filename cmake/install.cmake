# What `cmake --install` and `cpack` give: the program, the libraries, their headers, and
# packages for CMake and pkg-config.

include(CMakePackageConfigHelpers)

install(TARGETS doppio EXPORT doppio LIBRARY NAMELINK_COMPONENT development
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS doppio_cli)
add_dependencies(doppio_cli doppio_static)  # So that building the program is enough to install.

# The rest is needed only to build against Doppio.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME development)

foreach(header ${public_headers})
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/doppio/${folder})
endforeach()
install(FILES ${schema}.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/doppio/proto)

install(TARGETS doppio_static EXPORT doppio_static INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/doppio)
install(EXPORT doppio NAMESPACE doppio:: FILE doppio-targets.cmake DESTINATION ${package_folder})
install(EXPORT doppio_static NAMESPACE doppio:: FILE doppio-static.cmake DESTINATION ${package_folder})
write_basic_package_version_file(doppio-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/doppio-compile.cmake cmake/doppio-config.cmake
              ${PROJECT_BINARY_DIR}/doppio-config-version.cmake
        DESTINATION ${package_folder})

# Paths in these start from the file itself, so that an installation may be moved.
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN fmt_definitions " " pc_definitions)
set(pc_private "-lglog -lhwy -lz -pthread -ldl -lstdc++ -lm -Wl,-z,nodelete")
function(install_pkg_config name pc_libs)
  configure_file(cmake/doppio.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
install_pkg_config(doppio "-ldoppio")
install_pkg_config(doppio-static "-l:libdoppio.a ${pc_private}")

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME runtime)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_PACKAGE_CONTACT "The Doppio authors")
  set(CPACK_PACKAGE_DESCRIPTION "The program, the shared and static libraries, and their headers.")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libfmt-dev, libprotobuf-dev")
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libgoogle-glog-dev, libgtest-dev, libhwy-dev, zlib1g-dev")
  include(CPack)
endif()
