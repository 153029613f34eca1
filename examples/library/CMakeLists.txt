# Builds the examples against an installed Troupe: cmake -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.18)
project(troupe_examples LANGUAGES C)

find_package(troupe 0.1 REQUIRED)
foreach(example raft online_dpo)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE troupe::troupe m)
endforeach()
