cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C)

find_package(cohort 0.1 REQUIRED)

add_executable(fit_line fit_line.c)
target_link_libraries(fit_line PRIVATE cohort::cohort)
