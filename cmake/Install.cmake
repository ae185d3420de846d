include(CMakePackageConfigHelpers)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/cohort)
get_target_property(cohort_library_type cohort TYPE)

install(TARGETS cohort EXPORT cohort-targets)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/cohort TYPE INCLUDE)
install(EXPORT cohort-targets NAMESPACE cohort:: DESTINATION ${package_directory})

configure_file(${CMAKE_CURRENT_LIST_DIR}/cohort-config.cmake.in package/cohort-config.cmake @ONLY)
write_basic_package_version_file(package/cohort-config-version.cmake
                                 COMPATIBILITY SameMajorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_directory})
