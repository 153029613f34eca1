# libtroupe: the public calls over the same objects as the program.
# The soname changes only if a program built against an earlier release could break.
add_library(libtroupe SHARED actors/library/program.c)
set_target_properties(libtroupe PROPERTIES OUTPUT_NAME troupe EXPORT_NAME troupe
                      VERSION 1.${PROJECT_VERSION_MINOR}.${PROJECT_VERSION_PATCH} SOVERSION 1
                      C_VISIBILITY_PRESET hidden
                      LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/libtroupe.map)
target_sources(libtroupe PRIVATE $<TARGET_OBJECTS:troupe_calls>)
target_include_directories(libtroupe INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(libtroupe PRIVATE troupe_core)
# Threads of OpenMP and ZeroMQ may outlive a run, so dlclose must leave the code in place.
target_link_options(libtroupe PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/libtroupe.map
                    LINKER:-z,nodelete)
if(NOT TROUPE_SANITIZE)
  target_link_options(libtroupe PRIVATE LINKER:--no-undefined)
endif()
file(RELATIVE_PATH program ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR}/troupe)
target_compile_definitions(libtroupe PRIVATE TROUPE_PROGRAM_FROM_LIBRARY="${program}")
add_dependencies(libtroupe troupe)

foreach(example raft online_dpo)
  add_executable(${example} EXCLUDE_FROM_ALL examples/library/${example}.c)
  target_link_libraries(${example} PRIVATE libtroupe m)
endforeach()

if(TROUPE_TESTS)
  foreach(program algorithms misuse)
    add_executable(library_${program} tests/actors/library/${program}.c)
    target_link_libraries(library_${program} PRIVATE libtroupe m)
  endforeach()
endif()
