# Every installed file finds the others by a relative path, so the prefix can be moved.
include(CMakePackageConfigHelpers)

install(TARGETS troupe)
install(TARGETS libtroupe EXPORT troupe INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/troupe.h TYPE INCLUDE)
# The program looks in ../lib, whatever the system calls its folder of libraries.
get_filename_component(above_programs ${CMAKE_INSTALL_BINDIR} DIRECTORY)
string(JOIN / modules_folder ${above_programs} lib)
foreach(module troupe_mpi troupe_cuda troupe_nccl)
  if(TARGET ${module})
    install(TARGETS ${module} DESTINATION ${modules_folder})
  endif()
endforeach()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/troupe)
install(EXPORT troupe NAMESPACE troupe:: FILE troupeConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(troupeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/troupeConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH headers_from_library ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/troupe.pc.in troupe.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/troupe.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(DIRECTORY configs examples DESTINATION ${CMAKE_INSTALL_DATADIR}/troupe
        USE_SOURCE_PERMISSIONS REGEX "/(__pycache__|quickstart\\.sh)$" EXCLUDE)
install(DIRECTORY docs TYPE DOC)
install(FILES README.md LICENSE TYPE DOC)

if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(OUTPUT troupe.1 troupe.bash DEPENDS troupe
                     COMMAND troupe --help-man > troupe.1
                     COMMAND troupe --bash-completion > troupe.bash)
  add_custom_target(manual ALL DEPENDS troupe.1 troupe.bash)
  install(FILES ${PROJECT_BINARY_DIR}/troupe.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(FILES ${PROJECT_BINARY_DIR}/troupe.bash RENAME troupe
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endif()
