# The program with faults on demand. The linker puts faults.c between the product's own files.
add_executable(troupe_faulty faults.c)
target_link_libraries(troupe_faulty PRIVATE troupe_cli troupe_core)
foreach(function actor_handle archive_writer_append checkpoint_commit checkpoint_prune)
  target_link_options(troupe_faulty PRIVATE LINKER:--wrap=${function})
endforeach()
