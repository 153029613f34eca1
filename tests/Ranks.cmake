# Each ranks_*.c is one cmocka program that runs under mpiexec, as tests/ranks.h describes:
# kernels/ranks_collectives.c builds kernels_collectives, whose tests are kernels_collectives_2 and
# so on.
if(NOT TARGET troupe_mpi)
  message(STATUS "Without MPI, the tests of several ranks are left out")
  return()
endif()

add_executable(collectives_speed ${PROJECT_SOURCE_DIR}/bench/collectives.c)
target_link_libraries(collectives_speed PRIVATE troupe_core)
set_target_properties(collectives_speed PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(collectives_speed troupe_mpi)

add_library(ranks OBJECT ranks.c)
target_link_libraries(ranks PUBLIC troupe_core PkgConfig::cmocka)

# Open MPI refuses root and more ranks than cores unless it is told otherwise.
set(ranks_environment CUDA_VISIBLE_DEVICES= OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe)

# The numbers on the source's line " * LABEL: 2 4".
function(rank_counts out source label)
  file(STRINGS ${source} line REGEX "\\* ${label}: [0-9]")
  string(REGEX MATCHALL "[0-9]+" counts "${line}")
  set(${out} ${counts} PARENT_SCOPE)
endfunction()

function(add_ranks_test test program count)
  add_test(NAME ${test} COMMAND ${MPIEXEC_EXECUTABLE} -n ${count} $<TARGET_FILE:${program}> ${ARGN}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${test} PROPERTIES ENVIRONMENT "${ranks_environment}" TIMEOUT 600)
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ranks_*.c)
foreach(source ${sources})
  string(REGEX REPLACE "/ranks_(.*)\\.c$" "_\\1" name ${source})
  string(REPLACE "/" "_" name ${name})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ranks)
  add_dependencies(${name} troupe_mpi)
  rank_counts(counts ${source} Ranks)
  rank_counts(emulated_counts ${source} "Emulated ranks")
  foreach(count ${counts})
    add_ranks_test(${name}_${count} ${name} ${count})
  endforeach()
  if(TARGET troupe_nccl_emulated)
    add_dependencies(${name} troupe_nccl_emulated)
    foreach(count ${emulated_counts})
      foreach(precision fp32 bf16)
        add_ranks_test(${name}_${count}_${precision} ${name} ${count} ${precision})
      endforeach()
    endforeach()
  endif()
endforeach()
