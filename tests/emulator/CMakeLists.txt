# The CUDA module's own sources, compiled for this processor against stand-ins for NVIDIA's headers.
enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

get_directory_property(options COMPILE_OPTIONS)
list(REMOVE_ITEM options -Wstrict-prototypes -Wmissing-prototypes)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "${options}")
add_compile_options(-mavx2 -mf16c -fno-strict-aliasing -Wno-unknown-pragmas)
include_directories(BEFORE include)

file(GLOB emulator_sources CONFIGURE_DEPENDS *.cpp)
add_library(emulator STATIC ${emulator_sources} ${PROJECT_SOURCE_DIR}/base/error.c
            ${PROJECT_SOURCE_DIR}/base/memory.c)
target_compile_options(emulator PRIVATE -O2)

file(GLOB module_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
set_source_files_properties(${module_sources} PROPERTIES LANGUAGE CXX)
add_library(troupe_cuda_emulated MODULE ${module_sources})
# A GPU faults at a misaligned access, where this processor would not.
target_compile_options(troupe_cuda_emulated PRIVATE
                       -xc++ -O1 -fsanitize=alignment -fno-sanitize-recover=alignment)
target_link_libraries(troupe_cuda_emulated PRIVATE emulator)
set_target_properties(troupe_cuda_emulated PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
