# Each folder is an example, and runs as a test if it holds one of these:
#
#   *.cc  the program example_FOLDER, which runs in that folder
#   run   a script that runs in an empty folder, with doppio on its PATH,
#         and there too a program example_FOLDER_PART for each subfolder PART, which targets.cmake may add to
#
# One with a download_*.py needs a model from elsewhere, so its program is only built.
# One with a CMakeLists.txt is a project of its own, for the installed library.
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*)
list(TRANSFORM files REPLACE "/.*" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
foreach(folder ${folders})
  set(name example_${folder})
  set(path ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
  file(GLOB sources ${path}/*.cc)
  if(EXISTS ${path}/CMakeLists.txt)
    continue()
  elseif(sources)
    add_executable(${name} ${sources})
    target_link_libraries(${name} PRIVATE doppio)
    file(GLOB downloads ${path}/download_*.py)
    if(downloads)
      target_link_libraries(${name} PRIVATE nlohmann_json::nlohmann_json)
      continue()
    endif()
    add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${path})
  elseif(EXISTS ${path}/run)
    file(GLOB parts RELATIVE ${path} ${path}/*/main.cc)
    list(TRANSFORM parts REPLACE "/.*" "")
    foreach(part ${parts})
      file(GLOB sources ${path}/${part}/*.cc)
      add_executable(${name}_${part} ${sources})
      target_link_libraries(${name}_${part} PRIVATE doppio)
    endforeach()
    include(${path}/targets.cmake OPTIONAL)
    file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
    add_test(NAME ${name} COMMAND ${path}/run
             WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  else()
    continue()
  endif()
  set_tests_properties(${name} PROPERTIES ENVIRONMENT_MODIFICATION
                       "PATH=path_list_prepend:${PROJECT_BINARY_DIR}:${CMAKE_CURRENT_BINARY_DIR}")
endforeach()
