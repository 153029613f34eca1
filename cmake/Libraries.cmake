find_package(PkgConfig REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)
# Not through pkg-config: the file of msgpack-c 6.0 gives a relative include path.
find_path(MSGPACK_INCLUDE_DIR msgpack.h REQUIRED)
find_library(MSGPACK_LIBRARY NAMES msgpack-c msgpackc REQUIRED)
find_path(CSV_INCLUDE_DIR csv.h)
find_library(CSV_LIBRARY csv)
# CMake's cached answer spells -isystem otherwise than its first, which would rebuild everything.
unset(packages_FOUND CACHE)
pkg_check_modules(packages REQUIRED IMPORTED_TARGET
                  libzmq>=4.3 libcurl libcrypto yaml-0.1 jansson>=2.13 oniguruma libutf8proc
                  libxxhash zlib libprotobuf-c)

# Generated while configuring, so that the linters find the headers without a build.
# Newer releases of protobuf-c have only the plug-in for protoc.
find_program(PROTOC_C NAMES protoc-c protoc NAMES_PER_DIR REQUIRED)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated}/fresh)
foreach(proto actors/telemetry/tensorboard.proto actors/telemetry/wandb/records.proto)
  get_filename_component(folder ${proto} DIRECTORY)
  execute_process(COMMAND ${PROTOC_C} --proto_path=${folder} --c_out=${generated}/fresh ${proto}
                  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "${PROTOC_C} could not compile ${proto}; it needs protobuf-c's compiler")
  endif()
  # Copied only if changed, so that configuring again rebuilds nothing.
  get_filename_component(name ${proto} NAME_WE)
  foreach(file ${name}.pb-c.c ${name}.pb-c.h)
    execute_process(COMMAND ${CMAKE_COMMAND} -E copy_if_different fresh/${file} ${file}
                    WORKING_DIRECTORY ${generated})
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${proto})
endforeach()
add_library(troupe_protos STATIC ${generated}/tensorboard.pb-c.c ${generated}/records.pb-c.c)
target_include_directories(troupe_protos SYSTEM INTERFACE ${generated})
target_link_libraries(troupe_protos PUBLIC PkgConfig::packages)

add_library(troupe_libraries INTERFACE)
target_include_directories(troupe_libraries SYSTEM INTERFACE ${MSGPACK_INCLUDE_DIR})
target_link_libraries(troupe_libraries INTERFACE
                      troupe_protos PkgConfig::packages ${MSGPACK_LIBRARY}
                      OpenMP::OpenMP_C Threads::Threads m ${CMAKE_DL_LIBS})
if(CSV_INCLUDE_DIR AND CSV_LIBRARY)
  set(CSV_FOUND ON)
  target_include_directories(troupe_libraries SYSTEM INTERFACE ${CSV_INCLUDE_DIR})
  target_link_libraries(troupe_libraries INTERFACE ${CSV_LIBRARY})
else()
  message(WARNING "No libcsv was found, so this build will refuse CSV and TSV files")
endif()
