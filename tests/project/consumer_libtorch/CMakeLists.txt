cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

find_package(cohort 0.1 REQUIRED COMPONENTS libtorch)

add_executable(add_tensors add_tensors.cpp)
target_link_libraries(add_tensors PRIVATE cohort::libtorch)
