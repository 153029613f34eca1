find_package(PkgConfig REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)
pkg_search_module(msgpack REQUIRED IMPORTED_TARGET msgpack-c msgpack)
pkg_check_modules(packages REQUIRED IMPORTED_TARGET
                  libzmq libcurl libcrypto yaml-0.1 jansson oniguruma libutf8proc libxxhash)

add_library(troupe_libraries INTERFACE)
target_link_libraries(troupe_libraries INTERFACE
                      PkgConfig::packages PkgConfig::msgpack OpenMP::OpenMP_C Threads::Threads m)
