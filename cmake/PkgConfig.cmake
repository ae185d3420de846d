# The pkg-config files, for codes that are built by Makefiles.

# cohort_link_flags(<out> <item>...): the linker's options for imported targets, libraries' paths,
# their names, and other options. A library that the loader would not find gets a run path.
function(cohort_link_flags out)
  list(TRANSFORM CMAKE_PLATFORM_IMPLICIT_LINK_DIRECTORIES APPEND /${CMAKE_LIBRARY_ARCHITECTURE}
       OUTPUT_VARIABLE system)
  list(APPEND system ${CMAKE_PLATFORM_IMPLICIT_LINK_DIRECTORIES})
  set(flags "")
  foreach(item IN LISTS ARGN)
    if(TARGET ${item})
      get_target_property(type ${item} TYPE)
      if(type STREQUAL "INTERFACE_LIBRARY")
        get_property(parts TARGET ${item} PROPERTY INTERFACE_LINK_LIBRARIES)
      else()
        get_property(parts TARGET ${item} PROPERTY LOCATION)
      endif()
      cohort_link_flags(more ${parts})
      list(APPEND flags ${more})
    elseif(item MATCHES "^(/.*)/lib([^/]+)\\.(a|so)[.0-9]*$")
      if(NOT CMAKE_MATCH_1 IN_LIST system)
        list(APPEND flags -L${CMAKE_MATCH_1})
        if(CMAKE_MATCH_3 STREQUAL "so")
          list(APPEND flags -Wl,-rpath,${CMAKE_MATCH_1})
        endif()
      endif()
      list(APPEND flags -l${CMAKE_MATCH_2})
    elseif(item MATCHES "^[-/]")
      list(APPEND flags ${item})
    else()
      list(APPEND flags -l${item})
    endif()
  endforeach()
  set(${out} ${flags} PARENT_SCOPE)
endfunction()

# What cohort_always_link does, as a flag.
function(cohort_always_link_flag out target)
  if(BUILD_SHARED_LIBS)
    set(${out} -Wl,--push-state,--no-as-needed,-l${target},--pop-state PARENT_SCOPE)
  else()
    set(${out} -Wl,--undefined=${target}_started PARENT_SCOPE)
  endif()
endfunction()

# cohort_install_pkg_config(<name> TARGET <target> DESCRIPTION <text> [REQUIRES <name>]
#                           [VARIABLES <name=value>...] [INCLUDES <directory>...]
#                           [CFLAGS <flag>...] [KEEP <link flag before the library>]
#                           [PUBLIC <link flag>...] [PRIVATE <link flag>...])
# Paths within the installation start from the file's own place, so that it can be moved.
function(cohort_install_pkg_config name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "TARGET;DESCRIPTION;REQUIRES;KEEP"
                        "VARIABLES;INCLUDES;CFLAGS;PUBLIC;PRIVATE")
  foreach(kind LIB INCLUDE DATA)
    file(RELATIVE_PATH from_prefix_to_${kind} ${CMAKE_INSTALL_PREFIX}
         ${CMAKE_INSTALL_FULL_${kind}DIR})
  endforeach()
  file(RELATIVE_PATH to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  string(REGEX REPLACE "/$" "" to_prefix ${to_prefix})

  list(REMOVE_ITEM arg_INCLUDES /usr/include)
  list(TRANSFORM arg_INCLUDES PREPEND -I)
  list(APPEND arg_INCLUDES ${arg_CFLAGS})
  get_target_property(type ${arg_TARGET} TYPE)
  if(type STREQUAL "STATIC_LIBRARY")
    # There is no shared library beside it, so this must work without --static.
    list(APPEND arg_PUBLIC ${arg_PRIVATE})
  else()
    list(PREPEND arg_PUBLIC "-Wl,-rpath,\${libdir}")
  endif()
  if(arg_REQUIRES)
    string(APPEND arg_REQUIRES " = ${PROJECT_VERSION}")
  endif()
  list(JOIN arg_VARIABLES "\n" variables)
  list(JOIN arg_INCLUDES " " cflags)
  list(JOIN arg_PUBLIC " " libraries)

  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/package/library.pc.in package/${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/package/${name}.pc
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
