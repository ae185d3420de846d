add_executable(scale_in_ranks ranks.cpp traffic.cpp heap_meter.cpp)
target_include_directories(scale_in_ranks PRIVATE ${PROJECT_SOURCE_DIR}/lib)
add_executable(scale_in_sizes sizes.cpp heap_meter.cpp)
foreach(program scale_in_ranks scale_in_sizes)
  cohort_target_defaults(${program})
  target_link_libraries(${program} PRIVATE cohort_static)
  # The work is in the library, and this compiles faster.
  target_compile_options(${program} PRIVATE -O1)
endforeach()
