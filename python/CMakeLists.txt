# The Python package. Its folder is an installation's prefix: the components `runtime` and `python` make it whole.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE bindings CONFIGURE_DEPENDS *.cc)
if(SKBUILD_SABI_VERSION)
  set(abi STABLE_ABI)
  # nanobind asks for this target, which CMake 3.25 lacks. On Linux both are only Python's headers.
  add_library(Python::SABIModule ALIAS Python::Module)
endif()
nanobind_add_module(doppio_python NB_SUPPRESS_WARNINGS ${abi} ${bindings})
doppio_compile_by_folder(doppio_python ${bindings})
# In a package of the same name, so that the stubs name it rightly.
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/doppio/__init__.py "")
set_target_properties(doppio_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY doppio
                      INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")
target_compile_definitions(doppio_python PRIVATE DOPPIO_VERSION="${PROJECT_VERSION}")
target_link_libraries(doppio_python PRIVATE doppio)
target_link_options(doppio_python PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/python.map)
nanobind_add_stub(doppio_python_stub MODULE doppio._core RECURSIVE OUTPUT_PATH stubs
                  PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR}
                  OUTPUT stubs/_core/__init__.pyi stubs/_core/layers.pyi stubs/_core/math.pyi DEPENDS doppio_python)

install(TARGETS doppio_python LIBRARY DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY doppio/ DESTINATION . COMPONENT python EXCLUDE_FROM_ALL
        PATTERN __pycache__ EXCLUDE PATTERN .* EXCLUDE)
install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/stubs/ DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
if(DOPPIO_PORTABLE_LIBRARIES)
  set(licenses ${SKBUILD_METADATA_DIR}/licenses)
  cmake_path(GET nanobind_ROOT PARENT_PATH nanobind)
  file(GLOB nanobind_license ${nanobind}-*.dist-info/licenses/LICENSE)
  install(FILES ${nanobind_license} DESTINATION ${licenses} RENAME nanobind.txt)
  # nanobind's hash map has its licence only at the top of each header.
  file(READ ${nanobind}/ext/robin_map/include/tsl/robin_map.h header)
  string(REGEX REPLACE "#ifndef.*" "" notice "${header}")
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/robin-map.txt "${notice}")
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/robin-map.txt DESTINATION ${licenses})
endif()
