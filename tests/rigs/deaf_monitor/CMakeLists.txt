if(WEFT_SANITIZE)
  return()
endif()

add_library(deaf_monitor MODULE deaf_monitor.c)
add_dependencies(memory_test deaf_monitor)

add_test(NAME DeafMonitor.LeavesStaleRegistrations
  COMMAND memory_test --gtest_filter=Invalidation.ByMunmap)
set_tests_properties(DeafMonitor.LeavesStaleRegistrations PROPERTIES
  LABELS memory ENVIRONMENT LD_PRELOAD=$<TARGET_FILE:deaf_monitor>
  PASS_REGULAR_EXPRESSION "a stale registration was found" SKIP_REGULAR_EXPRESSION "SKIPPED")
