# Writes a shared library's version script to OUTPUT. OBJECTS is a file that lists its objects.
#
# The script names each symbol. Wildcards cannot say "cohort::* but not its private namespaces",
# since GNU ld lets any global wildcard win over a local one. The rules here match mangled names,
# which start with their scope, where a demangled one may start with a return type.

cmake_minimum_required(VERSION 3.22)

# Sets <out> to a regular expression for any of the names: a::bc becomes 1a2bc.
function(any_mangled out)
  set(alternatives "")
  foreach(name IN LISTS ARGN)
    string(REPLACE "::" ";" parts ${name})
    set(mangled "")
    foreach(part IN LISTS parts)
      string(LENGTH ${part} length)
      string(APPEND mangled ${length}${part})
    endforeach()
    list(APPEND alternatives ${mangled})
  endforeach()
  list(JOIN alternatives | alternatives)
  set(${out} "(${alternatives})" PARENT_SCOPE)
endfunction()

# Sets <out> to a version node. Each further argument is a line from nm.
function(version_node out version)
  list(TRANSFORM ARGN REPLACE " .*" "" OUTPUT_VARIABLE names)
  list(REMOVE_DUPLICATES names)
  list(TRANSFORM names REPLACE ".+" "    \"\\0\"")
  list(JOIN names ";\n" names)
  set(${out} "${version} {\n  global:\n${names};\n" PARENT_SCOPE)
endfunction()

execute_process(COMMAND ${NM} --portability --extern-only --defined-only @${OBJECTS}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "\n" ";" symbols "${symbols}")

# A scope also owns its vtables, typeinfo, thunks and guards, and its functions' static variables.
set(within "^_Z(T[A-Z]|G[RV]|T[chv][hnv0-9_]+)?Z*N[KORV]*")

set(lib ${CMAKE_CURRENT_LIST_DIR}/../lib)
file(GLOB layers RELATIVE ${lib} ${lib}/*)
list(FILTER layers INCLUDE REGEX "^[a-z_]+$")
list(TRANSFORM layers PREPEND detail::)
any_mangled(private_namespace kernels ${layers})
set(public ${symbols})
list(FILTER public INCLUDE REGEX "${within}6cohort|^cohort_[a-z0-9_]+ ")
list(FILTER public EXCLUDE REGEX "${within}6cohort${private_namespace}")

# A program uses these libraries together with Cohort, so their variables must stay unique.
any_mangled(common_namespace cereal at c10 caffe2 torch)
set(common_variables ${symbols})
list(FILTER common_variables INCLUDE REGEX "${within}${common_namespace}[^ ]* [uV] ")

file(STRINGS ${PRIVATE_EXPORTS} names REGEX "^[a-z]")
any_mangled(private_export ${names})
set(private ${symbols})
list(FILTER private INCLUDE REGEX "${within}6cohort6detail${private_export}")

version_node(public COHORT ${public} ${common_variables})
set(script "${public}  local:\n    *;\n};\n")
if(private)
  version_node(private COHORT_PRIVATE ${private})
  string(APPEND script "${private}};\n")
endif()
file(WRITE ${OUTPUT} "${script}")
