# Packs what `cmake --install` installs: `cpack` as a Debian package, and `cpack -G TGZ` as an
# archive that runs wherever it is unpacked.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "Troupe's maintainers" CACHE STRING "The Debian package's Maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Trains language models from text, rewards and preferences")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "The troupe program, its modules and recipes, and libtroupe for custom algorithms.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
# NVIDIA's libraries may come from no package, and only a host with a GPU needs them.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
if(TARGET troupe_mpi)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "mpich | openmpi-bin")
endif()
set(CPACK_PACKAGE_FILE_NAME troupe-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/Archive.cmake)
set(CPACK_POST_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/Archive.cmake)
set(CPACK_STRIP_FILES ON)
include(CPack)
