# cohort_mpi_abi(<out> <library>...): the number in the soname of the MPI among the libraries, such
# as 40 for Open MPI and 12 for the MPICH family. It is empty if the names do not tell.
function(cohort_mpi_abi out)
  set(${out} "" PARENT_SCOPE)
  foreach(library IN LISTS ARGN)
    get_filename_component(library "${library}" REALPATH)
    if(library MATCHES "/libmpi(ch)?\\.so\\.([0-9]+)[.0-9]*$")
      set(${out} ${CMAKE_MATCH_2} PARENT_SCOPE)
    endif()
  endforeach()
endfunction()
