if(WEFT_SANITIZE)
  return()
endif()

add_library(faulty_verbs MODULE faulty_verbs.c)
set_target_properties(faulty_verbs PROPERTIES C_VISIBILITY_PRESET default)
add_dependencies(behaviour_test faulty_verbs)
