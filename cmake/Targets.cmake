# The language level and warnings of every target that this project builds.
function(cohort_target_defaults target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  target_compile_options(${target} PRIVATE -Wall -Wextra $<$<BOOL:${COHORT_WERROR}>:-Werror>)
  if(fmt_VERSION VERSION_GREATER_EQUAL 12)
    # Its <fmt/core.h>, which compiles fastest in older releases, has fmt::format only on request.
    target_compile_definitions(${target} PRIVATE FMT_DEPRECATED_HEAVY_CORE)
  endif()
endfunction()
