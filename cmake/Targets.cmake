# The language level and warnings of every target that this project builds.
function(cohort_target_defaults target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  target_compile_options(${target} PRIVATE -Wall -Wextra $<$<BOOL:${COHORT_WERROR}>:-Werror>)
endfunction()
