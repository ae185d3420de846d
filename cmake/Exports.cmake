# What a shared library exports, and how this project's own programs reach what it hides.

# Sets <out> to all objects of a library, including those that were compiled apart from it.
function(cohort_objects_of out target)
  get_target_property(objects ${target} SOURCES)
  list(FILTER objects INCLUDE REGEX "^\\$<TARGET_OBJECTS:|\\.o$")
  set(${out} $<TARGET_OBJECTS:${target}> ${objects} PARENT_SCOPE)
endfunction()

# Links a shared library with the version script that WriteVersionScript.cmake makes of its objects.
function(cohort_link_with_version_script target)
  set(writer ${PROJECT_SOURCE_DIR}/cmake/WriteVersionScript.cmake)
  set(private_exports ${PROJECT_SOURCE_DIR}/lib/private_exports.txt)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${target}$<CONFIG>)
  cohort_objects_of(objects ${target})
  file(GENERATE OUTPUT ${stem}.objects CONTENT "\"$<JOIN:${objects},\"\n\">\"\n")
  add_custom_command(TARGET ${target} PRE_LINK VERBATIM
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DOBJECTS=${stem}.objects
            -DPRIVATE_EXPORTS=${private_exports} -DOUTPUT=${stem}.map -P ${writer})
  target_link_options(${target} PRIVATE LINKER:--version-script=${stem}.map)
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${writer} ${private_exports})
endfunction()

# Archives the objects of a shared library as <target>_static, with the same usage requirements.
function(cohort_add_static_copy target)
  set(copy ${target}_static)
  cohort_objects_of(objects ${target})
  add_library(${copy} STATIC EXCLUDE_FROM_ALL ${objects})
  add_dependencies(${copy} ${target})
  foreach(kind INCLUDE_DIRECTORIES COMPILE_DEFINITIONS COMPILE_FEATURES COMPILE_OPTIONS)
    set_property(TARGET ${copy} PROPERTY INTERFACE_${kind}
                                         $<TARGET_PROPERTY:${target},INTERFACE_${kind}>)
  endforeach()
  get_target_property(private ${target} LINK_LIBRARIES)
  get_target_property(public ${target} INTERFACE_LINK_LIBRARIES)
  list(TRANSFORM private REPLACE "^cohort::cohort$" cohort_static)
  list(TRANSFORM public REPLACE "^cohort::cohort$" cohort_static)
  target_link_libraries(${copy} PRIVATE ${private} INTERFACE ${public})

  # A program with both kinds would have all of Cohort's state twice. CMake now refuses to make one.
  set_target_properties(${target} PROPERTIES INTERFACE_COHORT_LINKAGE shared)
  set_target_properties(${copy} PROPERTIES INTERFACE_COHORT_LINKAGE static LINKER_LANGUAGE CXX
                                           COMPATIBLE_INTERFACE_STRING COHORT_LINKAGE)
endfunction()

# Hides a library's private symbols if it is shared. A program that uses them links <target>_static,
# which exists in either kind of build. Call this once the library has its sources and dependencies.
function(cohort_limit_exports target)
  if(BUILD_SHARED_LIBS)
    cohort_link_with_version_script(${target})
    cohort_add_static_copy(${target})
  else()
    add_library(${target}_static ALIAS ${target})
  endif()
endfunction()
