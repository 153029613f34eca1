find_package(PkgConfig REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)
# Not through pkg-config: the file of msgpack-c 6.0 gives a relative include path.
find_path(MSGPACK_INCLUDE_DIR msgpack.h REQUIRED)
find_library(MSGPACK_LIBRARY NAMES msgpack-c msgpackc REQUIRED)
find_path(CSV_INCLUDE_DIR csv.h REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)
pkg_check_modules(packages REQUIRED IMPORTED_TARGET
                  libzmq libcurl libcrypto yaml-0.1 jansson oniguruma libutf8proc libxxhash zlib)

add_library(troupe_libraries INTERFACE)
target_include_directories(troupe_libraries SYSTEM INTERFACE ${MSGPACK_INCLUDE_DIR} ${CSV_INCLUDE_DIR})
target_link_libraries(troupe_libraries INTERFACE
                      PkgConfig::packages ${MSGPACK_LIBRARY} ${CSV_LIBRARY} OpenMP::OpenMP_C
                      Threads::Threads m ${CMAKE_DL_LIBS})
