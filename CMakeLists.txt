cmake_minimum_required(VERSION 3.19)
project(troupe VERSION 0.1.0 LANGUAGES C)

option(TROUPE_CUDA "Build the CUDA module if there is an nvcc" ON)
option(TROUPE_MPI "Build the MPI module if there is an MPI" ON)
option(TROUPE_TESTS "Build the C tests (needs cmocka and SIMDe)" OFF)
option(TROUPE_WERROR "Treat compiler warnings as errors" OFF)
option(TROUPE_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
option(TROUPE_JOIN_SOURCES "Compile the CUDA sources as one file, which is quicker on few cores" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
include(GNUInstallDirs)
# Installed files go on finding libraries outside the system's folders, such as CUDA's.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
include(cmake/Flags.cmake)
include(cmake/Join.cmake)
include(cmake/Libraries.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS base/*.c kernels/*.c protocol/*.c engines/*.c actors/*.c)
list(FILTER sources EXCLUDE REGEX "/(actors/cli|actors/library|kernels/mpi|kernels/nccl)/")
if(NOT CSV_FOUND)
  list(FILTER sources EXCLUDE REGEX "/table_rows\\.c$")
  set_source_files_properties(engines/data/formats/table_rows_absent.c PROPERTIES
                              COMPILE_DEFINITIONS TROUPE_WITHOUT_CSV)
endif()
# Only these files may use the wider instructions; the program picks among them when it runs.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(kernels/cpu/avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
  set_source_files_properties(kernels/cpu/avx512.c PROPERTIES COMPILE_OPTIONS "-mavx512f;-mfma")
  set_source_files_properties(kernels/cpu/avx512_bf16.c PROPERTIES
                              COMPILE_OPTIONS "-mavx512bw;-mavx512bf16;-mfma")
  # The same source is sanitized as AVX2, and this copy takes minutes to compile under them.
  if(TROUPE_SANITIZE)
    set_source_files_properties(kernels/cpu/portable.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
  endif()
else()
  list(FILTER sources EXCLUDE REGEX "/kernels/cpu/avx")
endif()
set_source_files_properties(actors/rewards/worker.c PROPERTIES
                            OBJECT_DEPENDS ${PROJECT_SOURCE_DIR}/actors/rewards/bridge.py)
file(GLOB call_sources CONFIGURE_DEPENDS actors/library/*.c)
list(FILTER call_sources EXCLUDE REGEX "/program\\.c$")
add_library(troupe_calls OBJECT ${call_sources})
target_link_libraries(troupe_calls PRIVATE troupe_libraries)
add_library(troupe_core STATIC ${sources} $<TARGET_OBJECTS:troupe_calls>)
target_link_libraries(troupe_core PUBLIC troupe_libraries)
# One set of objects serves the program and libtroupe. Hidden symbols keep their calls direct.
set_target_properties(troupe_core troupe_calls troupe_protos PROPERTIES
                      POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)

file(GLOB cli_sources CONFIGURE_DEPENDS actors/cli/*.c)
add_library(troupe_cli OBJECT ${cli_sources})
target_link_libraries(troupe_cli PUBLIC troupe_core)
# The program finds its recipes from its own path, installed or not.
file(RELATIVE_PATH data_folder ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/troupe)
set_source_files_properties(actors/cli/recipes.c PROPERTIES
                            COMPILE_DEFINITIONS TROUPE_DATA_FROM_PROGRAM="${data_folder}")
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/configs ${PROJECT_BINARY_DIR}/recipes SYMBOLIC RESULT linked)
add_executable(troupe)
target_link_libraries(troupe PRIVATE troupe_cli)

# For the benchmarks, which measure against the machine's peak.
add_executable(ceiling EXCLUDE_FROM_ALL bench/ceiling.c)
target_compile_options(ceiling PRIVATE -march=native -ffp-contract=fast)
target_link_libraries(ceiling PRIVATE OpenMP::OpenMP_C)

if(TROUPE_MPI)
  include(cmake/Mpi.cmake)
endif()
if(TROUPE_CUDA)
  include(cmake/Cuda.cmake)
endif()
include(cmake/Library.cmake)
include(cmake/Install.cmake)
include(cmake/Package.cmake)

if(TROUPE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tests/faults)
endif()
