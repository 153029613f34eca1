pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

# Each test_*.c is one cmocka program, named after its path: engines/text/test_regex.c builds
# engines_text_regex.
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.c)
foreach(source ${test_sources})
  string(REGEX REPLACE "/test_(.*)\\.c$" "_\\1" name ${source})
  string(REPLACE "/" "_" name ${name})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE troupe_core PkgConfig::cmocka)
  target_compile_options(${name} PRIVATE -Og)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT CUDA_VISIBLE_DEVICES=)
endforeach()

if(NOT TROUPE_SANITIZE)
  target_sources(kernels_kernels PRIVATE kernels/avx512_emulated.c)
  # Optimizing the emulation would take minutes.
  set_source_files_properties(kernels/avx512_emulated.c PROPERTIES COMPILE_OPTIONS "-O1;-Wno-psabi")
endif()

target_sources(actors_cluster_dispatch_simulation PRIVATE actors/cluster/world.c
                                                          actors/cluster/ledger.c)

# Only the replay links the fuzzer's targets here; fuzz/run.sh builds the fuzzer itself.
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.c)
list(FILTER fuzz_sources EXCLUDE REGEX "/test_corpus\\.c$")
target_sources(fuzz_corpus PRIVATE ${fuzz_sources})
# So that the linters know how to read these two.
add_library(fuzz_entry OBJECT EXCLUDE_FROM_ALL fuzz/libfuzzer/entry.c fuzz/libfuzzer/mutator.c)
target_link_libraries(fuzz_entry PRIVATE troupe_libraries)

# One load on dispatch is timed by a benchmark, and counted in basic blocks by a test.
add_library(dispatch_load OBJECT ${PROJECT_SOURCE_DIR}/bench/dispatch_load.c)
add_executable(dispatch_cost ${PROJECT_SOURCE_DIR}/bench/dispatch_cost.c)
target_link_libraries(dispatch_cost PRIVATE dispatch_load troupe_core)
file(GLOB dispatch_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/actors/cluster/dispatch*.c)
add_library(dispatch_counted OBJECT ${dispatch_sources})
target_compile_options(dispatch_counted PRIVATE -fsanitize-coverage=trace-pc)
target_link_libraries(actors_cluster_dispatch_cost PRIVATE dispatch_load dispatch_counted)

# The emulator's context switch is written for x86-64.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_subdirectory(emulator)
  add_executable(cuda_ops cuda/ops.c)
  target_link_libraries(cuda_ops PRIVATE troupe_core PkgConfig::cmocka)
  foreach(precision fp32 bf16 fp16)
    add_test(NAME cuda_ops_${precision} COMMAND cuda_ops ${precision})
    set_tests_properties(cuda_ops_${precision} PROPERTIES COST 100) # The longest start first.
  endforeach()
endif()

include(Ranks.cmake)
