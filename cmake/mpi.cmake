# The optional module libdoppio_mpi.so, which the library loads from its own folder under mpirun.

set(mpi_source ${PROJECT_SOURCE_DIR}/workspace/distributed/mpi_module.cc)
get_target_property(library_sources doppio SOURCES)
list(REMOVE_ITEM library_sources ${mpi_source})
set_target_properties(doppio PROPERTIES SOURCES "${library_sources}")

option(DOPPIO_MPI "Build the MPI module, if MPI is found" ON)
if(DOPPIO_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
endif()
if(DOPPIO_MPI AND MPI_CXX_FOUND)
  add_library(doppio_mpi MODULE ${mpi_source})
  target_include_directories(doppio_mpi PRIVATE ${tree_headers})
  target_link_libraries(doppio_mpi PRIVATE MPI::MPI_CXX)
  add_dependencies(doppio doppio_mpi)
  install(TARGETS doppio_mpi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
