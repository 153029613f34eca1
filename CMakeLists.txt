cmake_minimum_required(VERSION 3.18)
project(troupe VERSION 0.1.0 LANGUAGES C)

option(TROUPE_TESTS "Build the C tests (needs cmocka and SIMDe)" OFF)
option(TROUPE_WERROR "Treat compiler warnings as errors" OFF)
option(TROUPE_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
include(cmake/Flags.cmake)
include(cmake/Libraries.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS base/*.c kernels/*.c protocol/*.c engines/*.c actors/*.c)
list(FILTER sources EXCLUDE REGEX "/actors/cli/|/kernels/cpu/simd/")
add_library(troupe_core STATIC ${sources})
target_link_libraries(troupe_core PUBLIC troupe_libraries)

file(GLOB cli_sources CONFIGURE_DEPENDS actors/cli/*.c)
if(cli_sources)
  add_executable(troupe ${cli_sources})
  target_link_libraries(troupe PRIVATE troupe_core)
endif()

if(TROUPE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
