# Runs COMMAND, which must succeed and print LINES. Ranks print in any order, so LINES is sorted.
execute_process(COMMAND ${COMMAND} OUTPUT_VARIABLE output OUTPUT_STRIP_TRAILING_WHITESPACE
                COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "\n" ";" printed "${output}")
list(SORT printed)
if(NOT printed STREQUAL LINES)
  list(JOIN LINES "\n" expected)
  message(FATAL_ERROR "Expected:\n${expected}\nbut got:\n${output}")
endif()
