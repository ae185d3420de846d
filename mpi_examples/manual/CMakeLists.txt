# The programs that README.md and the pages under docs/ quote.
foreach(example first_steps inside_a_solver collectives recovering remote_calls irregular_work own_gradients)
  add_executable(manual_${example} ${example}.cpp)
  cohort_target_defaults(manual_${example})
  target_link_libraries(manual_${example} PRIVATE cohort::cohort)
endforeach()
