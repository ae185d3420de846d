# The install rules, the CMake package and the tarball.

include(CMakePackageConfigHelpers)
include(${CMAKE_CURRENT_LIST_DIR}/PkgConfig.cmake)

set(templates ${CMAKE_CURRENT_LIST_DIR}/package)
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/cohort)
get_target_property(cohort_library_type cohort TYPE)

function(cohort_install_configured file)
  configure_file(${templates}/${file}.in package/${file} @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/package/${file} DESTINATION ${package_directory})
endfunction()

# Each library has an export of its own, so that a project needs only what it asks for.
function(cohort_install_library target name)
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS ${target} EXPORT ${name}-targets)
  install(EXPORT ${name}-targets NAMESPACE cohort:: DESTINATION ${package_directory})
endfunction()

# What a C or Fortran compiler does not link by itself. Each of them finds libstdc++, and a path to
# this one would hide a newer one.
set(cxx_libraries "")
foreach(name IN LISTS CMAKE_CXX_IMPLICIT_LINK_LIBRARIES)
  if(name MATCHES "^(stdc\\+\\+|m)$")
    list(APPEND cxx_libraries ${name})
  elseif(NOT name MATCHES "^(c|gcc|gcc_s|gcc_eh)$")
    unset(path)
    find_library(path ${name} HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES} NO_CACHE)
    if(path)
      list(APPEND cxx_libraries ${path})
    endif()
  endif()
endforeach()
cohort_link_flags(cohort_cxx_runtime ${cxx_libraries} pthread)
cohort_link_flags(cohort_boost Boost::context)
set(cohort_cuda_runtime "")
if(COHORT_WITH_CUDA)
  cohort_link_flags(cohort_cuda_runtime CUDA::cudart_static ${CMAKE_DL_LIBS} rt pthread)
endif()

# The wrappers of the same MPI for the other languages lie beside the one for C++.
cmake_path(GET MPI_CXX_COMPILER PARENT_PATH mpi_directory)
cmake_path(GET MPI_CXX_COMPILER FILENAME mpi_wrapper)
set(cohort_mpi_CXX "${MPI_CXX_COMPILER}")
set(cohort_mpi_C "${MPI_C_COMPILER}")
set(cohort_mpi_Fortran "${MPI_Fortran_COMPILER}")
if(mpi_wrapper MATCHES "^mpi(cxx|c\\+\\+|CC)(.*)$")
  set(cohort_mpi_C ${mpi_directory}/mpicc${CMAKE_MATCH_2})
  set(cohort_mpi_Fortran ${mpi_directory}/mpif90${CMAKE_MATCH_2})
endif()
include(${templates}/mpi-abi.cmake)
cohort_mpi_abi(cohort_mpi_abi ${MPI_CXX_LIBRARIES})

cohort_install_library(cohort cohort)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/cohort TYPE INCLUDE PATTERN libtorch EXCLUDE)
cohort_install_configured(cohort-config.cmake)
cohort_install_configured(cohort.cmake)
install(FILES ${templates}/mpi-abi.cmake ${templates}/repair-cereal.cmake
        DESTINATION ${package_directory})
write_basic_package_version_file(package/cohort-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/cohort-config-version.cmake
        DESTINATION ${package_directory})

cohort_link_flags(dependencies cohort::cblas fmt::fmt ${CMAKE_DL_LIBS})
get_target_property(cereal_includes cereal::cereal INTERFACE_INCLUDE_DIRECTORIES)
cohort_install_pkg_config(cohort TARGET cohort DESCRIPTION "${PROJECT_DESCRIPTION}"
  VARIABLES "mpicc=${cohort_mpi_C}" "mpicxx=${cohort_mpi_CXX}" "mpifort=${cohort_mpi_Fortran}"
            "fortran_sourcedir=\${datadir}/cohort/fortran"
  INCLUDES "\${includedir}" ${cereal_includes}
  PRIVATE ${dependencies} ${cohort_boost} ${cohort_cuda_runtime} ${cohort_cxx_runtime})

# The source is installed even where no Fortran compiler is.
install(FILES ${PROJECT_SOURCE_DIR}/lib/fortran/cohort_f08.f90
              ${PROJECT_SOURCE_DIR}/lib/fortran/cohort_f08_glue.c
        DESTINATION ${CMAKE_INSTALL_DATADIR}/cohort/fortran)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/FortranModule.cmake DESTINATION ${package_directory})
file(RELATIVE_PATH to_fortran_sources ${CMAKE_INSTALL_FULL_LIBDIR}/cmake/cohort
     ${CMAKE_INSTALL_FULL_DATADIR}/cohort/fortran)
set(cohort_fortran_compiler none)
if(COHORT_WITH_FORTRAN)
  string(REGEX MATCH "^[0-9]+" major "${CMAKE_Fortran_COMPILER_VERSION}")
  set(cohort_fortran_compiler "${CMAKE_Fortran_COMPILER_ID} ${major}")
  get_target_property(modules cohort_fortran Fortran_MODULE_DIRECTORY)
  install(FILES ${modules}/cohort_f08.mod DESTINATION ${CMAKE_INSTALL_LIBDIR}/cohort/fortran)
  target_include_directories(cohort_fortran
                             INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_LIBDIR}/cohort/fortran>)
  cohort_install_library(cohort_fortran fortran)
  cohort_install_pkg_config(cohort-fortran TARGET cohort_fortran REQUIRES cohort
    DESCRIPTION "Cohort's Fortran module, for ${cohort_fortran_compiler}"
    INCLUDES "\${libdir}/cohort/fortran")
endif()
cohort_install_configured(component-fortran.cmake)

string(REGEX MATCH "^[0-9]+\\.[0-9]+" cohort_libtorch_series "${cohort_libtorch_version}")
cohort_install_configured(component-libtorch.cmake)
if(COHORT_WITH_LIBTORCH)
  cohort_install_library(cohort_libtorch libtorch)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/cohort/libtorch
          DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/cohort)
  install(FILES ${CMAKE_CURRENT_LIST_DIR}/LibTorch.cmake DESTINATION ${package_directory})

  # By their paths, and after the system's headers, since conda keeps an fmt and a BLAS there too.
  get_target_property(torch_libraries cohort::torch INTERFACE_LINK_LIBRARIES)
  set(torch_headers ${cohort_libtorch_prefix}/include)
  cohort_always_link_flag(keep cohort_libtorch)
  cohort_install_pkg_config(cohort-libtorch TARGET cohort_libtorch REQUIRES cohort
    DESCRIPTION "Cohort for LibTorch's tensors and models"
    CFLAGS -idirafter${torch_headers} -idirafter${torch_headers}/torch/csrc/api/include
    KEEP ${keep} PUBLIC ${torch_libraries} -Wl,-rpath,${cohort_libtorch_prefix}/lib)
endif()

cohort_install_configured(component-onnxruntime.cmake)
if(COHORT_WITH_ONNXRUNTIME)
  cohort_install_library(cohort_onnxruntime onnxruntime)
  install(FILES ${CMAKE_CURRENT_LIST_DIR}/OnnxRuntime.cmake DESTINATION ${package_directory})
  get_target_property(ort_libraries cohort::ort INTERFACE_LINK_LIBRARIES)
  cohort_always_link_flag(keep cohort_onnxruntime)
  cohort_install_pkg_config(cohort-onnxruntime TARGET cohort_onnxruntime REQUIRES cohort
    DESCRIPTION "ONNX Runtime as an engine of Cohort's predictor"
    KEEP ${keep} PUBLIC ${ort_libraries} -Wl,-rpath,${cohort_onnxruntime_lib})
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME
      cohort-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "^${PROJECT_SOURCE_DIR}/(build[^/]*|\\\\.git|\\\\.[a-z_]*cache)(/|$)"
                                "^${PROJECT_BINARY_DIR}/")
  include(CPack)
endif()
