# Ubuntu 22.04's package of cereal names a folder that does not exist, which CMake would refuse.
get_target_property(_cohort_cereal_includes cereal::cereal INTERFACE_INCLUDE_DIRECTORIES)
if(_cohort_cereal_includes STREQUAL "/include" AND NOT EXISTS /include/cereal)
  set_target_properties(cereal::cereal PROPERTIES INTERFACE_INCLUDE_DIRECTORIES /usr/include)
endif()
unset(_cohort_cereal_includes)
