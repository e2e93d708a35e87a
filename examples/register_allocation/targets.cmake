# The serving program has the policy built in, so the build learns it first.
set(policy ${CMAKE_CURRENT_BINARY_DIR}/register_allocation/policy)
add_custom_command(OUTPUT ${policy}/eviction.c ${policy}/eviction.h
                   COMMAND example_register_allocation_learn ${policy}
                   DEPENDS example_register_allocation_learn)
set_source_files_properties(${policy}/eviction.c PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -march=native)
target_sources(example_register_allocation_serve PRIVATE ${policy}/eviction.c)
target_include_directories(example_register_allocation_serve SYSTEM PRIVATE ${policy})
target_compile_definitions(example_register_allocation_serve PRIVATE POLICY_FOLDER="${policy}")
