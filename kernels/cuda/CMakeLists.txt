# The CUDA module. The program loads it when it runs, so it needs none of NVIDIA's libraries itself.
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "" LINK_OPTIONS "")
find_library(CUBLASLT_LIBRARY cublasLt HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} REQUIRED)

file(GLOB module_sources CONFIGURE_DEPENDS *.cu)
join_sources(module_sources joined.cu)
add_library(troupe_cuda MODULE ${module_sources} ${PROJECT_SOURCE_DIR}/base/error.c
            ${PROJECT_SOURCE_DIR}/base/memory.c)
# Contraction would let the compiler change a result's bits from one kernel to the next.
set(options -fmad=false -Xptxas=-warn-spills
            -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers,-Wno-unknown-pragmas)
if(TROUPE_WERROR)
  list(APPEND options -Werror=all-warnings)
endif()
target_compile_options(troupe_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${options}>")
target_compile_definitions(troupe_cuda PRIVATE NCCL_MODULE="libtroupe_nccl.so")
target_link_libraries(troupe_cuda PRIVATE ${CUBLASLT_LIBRARY})
target_link_options(troupe_cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
set_target_properties(troupe_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
