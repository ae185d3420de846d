# Refuses a C++ compiler that cannot build Cohort, and chooses the options for its vendor.

include(CheckCXXSourceCompiles)

# Intel's icpx, AMD's, Arm's and Cray's compilers are all made from Clang, and take its options.
set(cohort_has_gnu_options OFF)
if(CMAKE_CXX_COMPILER_ID MATCHES "^GNU$|Clang$|^IntelLLVM$")
  set(cohort_has_gnu_options ON)
endif()

function(cohort_check_compiler)
  set(id ${CMAKE_CXX_COMPILER_ID})
  set(version ${CMAKE_CXX_COMPILER_VERSION})
  set(compiler "${id} ${version} (${CMAKE_CXX_COMPILER})")
  set(remedy "Load another, such as gcc-toolset on RHEL 8, and configure in an empty directory.")
  if((id STREQUAL "GNU" AND version VERSION_LESS 11)
     OR (id STREQUAL "Clang" AND version VERSION_LESS 14)
     OR NOT (cohort_has_gnu_options OR id STREQUAL "NVHPC"))
    message(FATAL_ERROR "Cohort needs GCC 11, Clang 14, icpx or nvc++, or a later release, "
                        "but the compiler is ${compiler}. ${remedy}")
  endif()

  # Compilers other than GCC borrow the standard library of the system's GCC, however old that is.
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_REQUIRED_QUIET ON)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  check_cxx_source_compiles([[
    #include <coroutine>
    #if defined(_GLIBCXX_RELEASE) && _GLIBCXX_RELEASE < 11
    #error
    #elif defined(_LIBCPP_VERSION) && _LIBCPP_VERSION < 180000
    #error
    #endif
    std::coroutine_handle<> handle;]] COHORT_HAS_STANDARD_LIBRARY)
  if(NOT COHORT_HAS_STANDARD_LIBRARY)
    unset(COHORT_HAS_STANDARD_LIBRARY CACHE)
    message(FATAL_ERROR "Cohort needs C++20 coroutines, and the libstdc++ of GCC 11 or libc++ 18, "
                        "or a later release, but ${compiler} does not have them. Load a newer GCC "
                        "beside it, or give its --gcc-toolchain in CMAKE_CXX_FLAGS.")
  endif()
endfunction()
cohort_check_compiler()

# Without fused multiply-adds, every instruction set gives the same bits. Fast math, which a parent
# project may ask for and is icpx's default, would change them too, and remove the checks for NaN.
if(cohort_has_gnu_options)
  # In this order, since the first resets the others. The last three change no result: they let
  # loops with square roots and selects vectorise, and calls within a shared library be inlined.
  set(cohort_library_options -fno-fast-math -ffp-contract=off -fno-math-errno -fno-trapping-math
                             -fno-semantic-interposition)
else()
  set(cohort_library_options -Kieee -Mnofma)
endif()

# cohort_disable_warning(<target> <GCC's name for it>)
function(cohort_disable_warning target warning)
  if(cohort_has_gnu_options)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wno-${warning}>)
  endif()
endfunction()
