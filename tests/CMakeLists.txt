pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

# Each test_*.c is one cmocka program, named after its path: engines/text/test_bpe.c builds
# engines_text_bpe.
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.c)
foreach(source ${test_sources})
  string(REGEX REPLACE "/test_(.*)\\.c$" "_\\1" name ${source})
  string(REPLACE "/" "_" name ${name})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE troupe_core PkgConfig::cmocka)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

target_sources(kernels_kernels PRIVATE kernels/avx512_emulated.c)
# Optimizing the emulation would take minutes and prove nothing more.
set_source_files_properties(kernels/avx512_emulated.c PROPERTIES COMPILE_OPTIONS "-O1;-Wno-psabi")
