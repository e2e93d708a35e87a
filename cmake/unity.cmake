# Compiles the given sources of each folder as one unit, because most of a file's time would go to its headers.
function(doppio_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${DOPPIO_UNITY} UNITY_BUILD_MODE GROUP)
  if(DOPPIO_SEPARATE_FLAGS)  # For scripts/build-separately.
    set_source_files_properties(${ARGN} PROPERTIES COMPILE_FLAGS ${DOPPIO_SEPARATE_FLAGS})
  endif()
  foreach(source ${ARGN})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
