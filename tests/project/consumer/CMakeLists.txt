# Someone else's project, which gets Cohort in any of the three ways.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

if(DEFINED COHORT_URL)
  include(FetchContent)
  FetchContent_Declare(cohort GIT_REPOSITORY ${COHORT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(cohort)
elseif(DEFINED COHORT_CHECKOUT)
  add_subdirectory(${COHORT_CHECKOUT} cohort)
else()
  find_package(cohort 0.1 REQUIRED)
endif()

add_executable(fit_line fit_line.cpp)
target_link_libraries(fit_line PRIVATE cohort::cohort)
