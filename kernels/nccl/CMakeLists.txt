# The NCCL module, apart from the CUDA module so that only a sharded actor needs the library.
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} PATH_SUFFIXES include)
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
if(NCCL_INCLUDE_DIR)
  file(STRINGS ${NCCL_INCLUDE_DIR}/nccl.h version REGEX "^#define NCCL_VERSION_CODE")
  string(REGEX MATCH "[0-9]+" version "${version}")
endif()
if(NOT NCCL_LIBRARY OR NOT version GREATER_EQUAL 22800)
  message(STATUS "No NCCL 2.28 or newer was found, so actors on GPUs cannot be sharded")
  return()
endif()
# The header and the library may come from different installs, such as the system's and conda's.
include(CheckLibraryExists)
check_library_exists(${NCCL_LIBRARY} ncclAlltoAll "" NCCL_LINKS)
if(NOT NCCL_LINKS)
  unset(NCCL_LINKS CACHE)
  message(WARNING "${NCCL_LIBRARY} does not link as NCCL 2.28 or newer, so actors on GPUs cannot be "
                  "sharded; name another with -DNCCL_LIBRARY=PATH")
  return()
endif()

file(GLOB nccl_sources CONFIGURE_DEPENDS *.c)
add_library(troupe_nccl MODULE ${nccl_sources} ${PROJECT_SOURCE_DIR}/base/error.c
            ${PROJECT_SOURCE_DIR}/base/memory.c)
target_include_directories(troupe_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR}
                           ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(troupe_nccl PRIVATE ${NCCL_LIBRARY} Threads::Threads)
target_link_options(troupe_nccl PRIVATE LINKER:--no-undefined)
set_target_properties(troupe_nccl PROPERTIES C_VISIBILITY_PRESET hidden
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
