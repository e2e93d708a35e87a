# doppio_compile(NAME NET FILE [PARAMS FILE...] [INIT FILE] [INPUT FILE...] [SHAPE ITEM...] [FETCH BLOB...]
#                [CARRY IN=OUT...] [OPTIONS FLAG...] [DEPENDS FILE...])
#
# Adds the static library NAME, with the header NAME.h, which `doppio compile` writes again when one of the files
# changes. A relative path starts from the current source folder. OPTIONS are more flags, such as --loss.
#
# This file needs only the program, so a build for another processor may include it without find_package(doppio).
# DOPPIO_PROGRAM names the program, if it is neither installed with this file nor on the PATH.

function(doppio_compile name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "NET;INIT" "PARAMS;INPUT;SHAPE;FETCH;CARRY;OPTIONS;DEPENDS")
  if(NOT DEFINED arg_NET OR DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "doppio_compile(${name}) takes NET FILE, and then the keywords in ${CMAKE_CURRENT_FUNCTION_LIST_FILE}")
  endif()
  if(TARGET doppio_cli AND NOT CMAKE_CROSSCOMPILING)
    set(program doppio_cli)
  else()
    find_program(DOPPIO_PROGRAM doppio HINTS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../../bin
                 ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../../../bin NO_CMAKE_FIND_ROOT_PATH REQUIRED)
    set(program ${DOPPIO_PROGRAM})
  endif()

  set(flags)
  foreach(keyword PARAMS INIT INPUT SHAPE FETCH CARRY)
    if(DEFINED arg_${keyword})
      string(TOLOWER ${keyword} flag)
      list(JOIN arg_${keyword} "," items)
      list(APPEND flags --${flag} ${items})
    endif()
  endforeach()
  # An item may be NAME=FILE.
  set(files ${arg_PARAMS} ${arg_INPUT})
  list(TRANSFORM files REPLACE "^[^=/]+=" "")

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/doppio_${name})
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(
    OUTPUT ${folder}/${name}.c ${folder}/${name}.h
    COMMAND ${program} compile ${arg_NET} ${flags} ${arg_OPTIONS} --name ${name} --output ${folder}/${name}.c
    DEPENDS ${program} ${arg_NET} ${arg_INIT} ${files} ${arg_DEPENDS}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMENT "Compiling ${arg_NET} to C"
    VERBATIM)

  add_library(${name} STATIC ${folder}/${name}.c ${folder}/${name}.h)
  target_include_directories(${name} PUBLIC ${folder})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE "${UNIX}")
  if(NOT CMAKE_C_COMPILER_LOADED)
    set_source_files_properties(${folder}/${name}.c PROPERTIES LANGUAGE CXX)
  endif()
  if(NOT MSVC)
    target_link_libraries(${name} PUBLIC m)
  endif()
endfunction()
