# The Python package. Its folder is an installation's prefix: the components `runtime` and `python` make it whole.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS *.cc)
nanobind_add_module(doppio_python NB_SUPPRESS_WARNINGS ${bindings})
doppio_compile_by_folder(doppio_python ${bindings})
set_target_properties(doppio_python PROPERTIES OUTPUT_NAME _core INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")
target_compile_definitions(doppio_python PRIVATE DOPPIO_VERSION="${PROJECT_VERSION}")
target_link_libraries(doppio_python PRIVATE doppio)
nanobind_add_stub(doppio_python_stub MODULE _core OUTPUT _core.pyi PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR}
                  DEPENDS doppio_python)

install(TARGETS doppio_python LIBRARY DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
install(FILES doppio/__init__.py doppio/__main__.py doppio/testing.py doppio/py.typed
              ${CMAKE_CURRENT_BINARY_DIR}/_core.pyi
        DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
