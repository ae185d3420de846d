# The language level and warnings of every target that this project builds.
function(cohort_target_defaults target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  # Of the Fortran compilers, only GNU's knows these flags.
  set(knows "$<OR:$<NOT:$<COMPILE_LANGUAGE:Fortran>>,$<Fortran_COMPILER_ID:GNU>>")
  target_compile_options(${target} PRIVATE
    $<${knows}:-Wall> $<${knows}:-Wextra> $<$<AND:${knows},$<BOOL:${COHORT_WERROR}>>:-Werror>)
  if(fmt_VERSION VERSION_GREATER_EQUAL 12)
    # Its <fmt/core.h>, which compiles fastest in older releases, has fmt::format only on request.
    target_compile_definitions(${target} PRIVATE FMT_DEPRECATED_HEAVY_CORE)
  endif()
endfunction()

# What every library that is installed has in common.
function(cohort_library_defaults target)
  cohort_target_defaults(${target})
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    # Releases keep source compatibility, but inline code and option structs tie a program to the
    # release that it was compiled against. The loader therefore accepts no other.
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION}
    # Static and shared builds then compile alike, and share a compiler cache.
    DEFINE_SYMBOL ""
    # A cluster keeps MPI and BLAS outside the loader's default path.
    INSTALL_RPATH_USE_LINK_PATH ON)
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN)
endfunction()

# For a component that registers itself, in the source that defines <target>_started. A program may
# name nothing in it, and the linker would then leave it out. Call this after cohort_limit_exports.
function(cohort_always_link target)
  if(BUILD_SHARED_LIBS)
    target_link_options(${target} INTERFACE
      "LINKER:--push-state,--no-as-needed,$<TARGET_FILE:$<TARGET_NAME:${target}>>,--pop-state")
    set(archive ${target}_static)
  else()
    set(archive ${target})
  endif()
  target_link_options(${archive} INTERFACE LINKER:--undefined=${target}_started)
endfunction()
