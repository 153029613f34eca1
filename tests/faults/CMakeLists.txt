# The program with faults on demand. The linker puts faults.c between the product's own files.
add_executable(troupe_faulty faults.c)
target_link_libraries(troupe_faulty PRIVATE troupe_cli troupe_core)
foreach(function actor_handle archive_writer_append checkpoint_commit checkpoint_prune)
  target_link_options(troupe_faulty PRIVATE LINKER:--wrap=${function})
endforeach()
# The program looks for its modules beside itself.
if(TARGET troupe_mpi)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/libtroupe_mpi.so ${CMAKE_CURRENT_BINARY_DIR}/libtroupe_mpi.so SYMBOLIC)
endif()
