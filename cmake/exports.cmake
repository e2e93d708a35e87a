# Writes the shared library's version script from the names that headers declare.
#
#   DOPPIO_<version>  what the installed headers declare
#   DOPPIO_PRIVATE    what the program and the modules that ship with it include beside those
#
# Everything else is local. Runs as a script, given root, public_headers, companion_sources,
# version and output.
cmake_minimum_required(VERSION 3.25)

# doppio::layers becomes 6doppio6layers, as in the Itanium ABI.
function(mangle names result)
  string(REPLACE "::" ";" names "${names}")
  set(mangled "")
  foreach(name ${names})
    string(LENGTH ${name} length)
    string(APPEND mangled ${length}${name})
  endforeach()
  set(${result} ${mangled} PARENT_SCOPE)
endfunction()

# Members, const members, and the vtable and type information.
function(add_class name)
  mangle("${name}" name)
  set(patterns ${patterns} _ZN${name}* _ZNK${name}* _Z??N${name}* PARENT_SCOPE)
endfunction()

# In this project's format, a declaration at namespace scope starts in the first column.
function(add_header path)
  file(READ ${path} text)
  string(REGEX REPLACE "[][\\]" "" text "${text}")
  string(REPLACE ";" "," text "${text}")
  string(REGEX MATCHALL "\n[A-Za-z}][^\n]*" lines "${text}")
  set(scope "")
  foreach(line ${lines})
    if(line MATCHES "^\nnamespace ([A-Za-z_0-9:]+) {")
      list(APPEND scope ${CMAKE_MATCH_1})
    elseif(line MATCHES "^\n}  // namespace")
      list(POP_BACK scope)
    elseif(NOT scope)
      continue()
    elseif(line MATCHES "^\n(class|struct) ([A-Za-z0-9]+) [^,]*[{,]")
      add_class("${scope};${CMAKE_MATCH_2}")
    elseif(line MATCHES "[\n &*]([A-Z][A-Za-z0-9]*)\\(")
      mangle("${scope};${CMAKE_MATCH_1}" name)
      list(APPEND patterns _ZN${name}*)
    endif()
  endforeach()
  set(patterns ${patterns} PARENT_SCOPE)
endfunction()

function(add_schema path)
  file(STRINGS ${path} messages REGEX "^message ")
  list(TRANSFORM messages REPLACE "message ([A-Za-z]+).*" "\\1")
  foreach(message ${messages})
    add_class("doppio;${message}")
    mangle("doppio;${message}" name)
    # Nested messages and enums, default instances, and the factory.
    list(APPEND patterns _ZN6doppio??${message}_* _ZNK6doppio??${message}_* _Z??N6doppio??${message}_*
                         _ZN6doppio??_${message}_* _ZN6google8protobuf5Arena*IN${name}*)
  endforeach()
  set(patterns ${patterns} descriptor_table_doppio_* PARENT_SCOPE)
endfunction()

function(node name result)
  list(REMOVE_DUPLICATES patterns)
  list(JOIN patterns ";\n    " body)
  set(${result} "${name} {\n  global:\n    ${body};\n" PARENT_SCOPE)
endfunction()

set(patterns doppio_*)
foreach(header ${public_headers})
  if(header MATCHES "\\.proto$")
    add_schema(${root}/${header})
  else()
    add_header(${root}/${header})
  endif()
endforeach()
node(DOPPIO_${version} public)

set(public_patterns ${patterns})
set(patterns "")
set(seen ${public_headers})
set(unread ${companion_sources})
while(unread)
  list(POP_FRONT unread path)
  cmake_path(ABSOLUTE_PATH path BASE_DIRECTORY ${root})
  if(NOT EXISTS ${path})
    continue()
  elseif(path MATCHES "\\.h$")
    add_header(${path})
  endif()
  file(STRINGS ${path} included REGEX "^#include \"doppio/[^\"]*\"$")
  list(TRANSFORM included REPLACE ".*\"doppio/(.*)\"" "\\1")
  list(REMOVE_ITEM included ${seen})
  list(APPEND seen ${included})
  list(APPEND unread ${included})
endwhile()
list(REMOVE_ITEM patterns ${public_patterns})
node(DOPPIO_PRIVATE private)

file(CONFIGURE OUTPUT ${output} CONTENT "${public}};\n${private}  local: *;\n};\n")
