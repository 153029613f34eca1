# CPack runs this before it packs and again after. Only the archive brings its libraries along.
if(NOT CPACK_GENERATOR STREQUAL TGZ)
  return()
endif()

if(NOT CPACK_PACKAGE_FILES)
  execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/bundle.sh ${CPACK_TEMPORARY_DIRECTORY}
                  COMMAND_ERROR_IS_FATAL ANY)
  return()
endif()

set(max_bytes 40000000)
file(SIZE ${CPACK_PACKAGE_FILES} bytes)
if(NOT bytes LESS max_bytes)
  file(REMOVE ${CPACK_PACKAGE_FILES})
  message(FATAL_ERROR "The archive must stay under ${max_bytes} bytes, and takes ${bytes}. "
                      "Build for fewer CMAKE_CUDA_ARCHITECTURES.")
endif()
