# The target cohort_reference: the public headers as web pages, in reference/html.

find_package(Doxygen QUIET)
if(NOT DOXYGEN_FOUND)
  add_custom_target(cohort_reference
    COMMAND ${CMAKE_COMMAND} -E echo "Install Doxygen (doxygen), and run CMake again"
    COMMAND ${CMAKE_COMMAND} -E false VERBATIM)
  return()
endif()

set(DOXYGEN_PROJECT_NAME Cohort)
set(DOXYGEN_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/reference)
set(DOXYGEN_STRIP_FROM_PATH ${PROJECT_SOURCE_DIR}/include)
set(DOXYGEN_STRIP_FROM_INC_PATH ${PROJECT_SOURCE_DIR}/include)
# Many declarations share the comment of their group, or need none.
set(DOXYGEN_EXTRACT_ALL YES)
set(DOXYGEN_DISTRIBUTE_GROUP_DOC YES)
set(DOXYGEN_JAVADOC_AUTOBRIEF YES)
set(DOXYGEN_SORT_MEMBER_DOCS NO)
set(DOXYGEN_EXCLUDE_SYMBOLS detail *::detail *::detail::*)
set(DOXYGEN_BUILTIN_STL_SUPPORT YES)  # Or it stumbles over a specialisation of std::hash.
set(DOXYGEN_HAVE_DOT NO)
set(DOXYGEN_QUIET YES)
if(COHORT_WERROR)
  set(DOXYGEN_WARN_AS_ERROR FAIL_ON_WARNINGS)
endif()
doxygen_add_docs(cohort_reference ${PROJECT_SOURCE_DIR}/include
                 COMMENT "Writing ${DOXYGEN_OUTPUT_DIRECTORY}/html/index.html")
