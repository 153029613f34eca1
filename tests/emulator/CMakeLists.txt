# The CUDA module's own sources, compiled for this processor against stand-ins for NVIDIA's headers.
enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

get_directory_property(options COMPILE_OPTIONS)
list(REMOVE_ITEM options -Wstrict-prototypes -Wmissing-prototypes)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "${options}")
add_compile_options(-mavx2 -mf16c -fno-strict-aliasing -Wno-unknown-pragmas)
# The leak sanitizer of GCC 12 can crash on thread-local storage that is allocated late.
add_compile_options(-ftls-model=initial-exec)
include_directories(BEFORE include)

file(GLOB emulator_sources CONFIGURE_DEPENDS *.cpp)
join_sources(emulator_sources emulator.cpp)
add_library(emulator STATIC ${emulator_sources})
target_compile_options(emulator PRIVATE -O2)

# A GPU faults at a misaligned access, where this processor would not.
target_compile_options(emulator INTERFACE -O1 -fsanitize=alignment -fno-sanitize-recover=alignment)

file(GLOB module_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
set_source_files_properties(${module_sources} scenarios.cu
                            PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -xc++)
# Only this build may join them: the tests plant faults in the other, one object at a time.
if(TROUPE_SANITIZE)
  foreach(source ${module_sources})
    file(STRINGS ${source} kernels REGEX __global__)
    if(kernels)
      list(APPEND kernel_sources ${source})
      list(REMOVE_ITEM module_sources ${source})
    endif()
  endforeach()
  join_sources(module_sources host.cpp)
  join_sources(kernel_sources kernels.cpp)
  # The emulator guards what kernels access, and these checks would triple the time to compile them.
  set_property(SOURCE ${kernel_sources} APPEND PROPERTY COMPILE_OPTIONS
               -fno-sanitize=address,null,pointer-overflow,object-size)
  list(APPEND module_sources ${kernel_sources})
endif()
add_library(troupe_cuda_emulated SHARED ${module_sources}
            ${PROJECT_SOURCE_DIR}/base/error.c ${PROJECT_SOURCE_DIR}/base/memory.c)
target_link_libraries(troupe_cuda_emulated PRIVATE emulator)
target_compile_definitions(troupe_cuda_emulated PRIVATE NCCL_MODULE="libtroupe_nccl_emulated.so")

# The stand-in for NCCL needs the emulator's streams, so the emulated CUDA module carries it.
target_link_options(troupe_cuda_emulated PRIVATE LINKER:--undefined=ncclAllReduce)
file(GLOB nccl_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/nccl/*.c)
add_library(troupe_nccl_emulated MODULE ${nccl_sources}
            ${PROJECT_SOURCE_DIR}/base/error.c ${PROJECT_SOURCE_DIR}/base/memory.c)
target_link_libraries(troupe_nccl_emulated PRIVATE troupe_cuda_emulated)

add_executable(emulator_scenarios scenarios.cu)
target_link_libraries(emulator_scenarios PRIVATE emulator)
