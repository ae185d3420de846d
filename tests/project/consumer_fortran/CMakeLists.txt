cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES Fortran)

find_package(cohort 0.1 REQUIRED COMPONENTS fortran)

add_executable(fit_line fit_line.f90)
target_link_libraries(fit_line PRIVATE cohort::fortran)
