# `cpack` in the build folder makes a Debian package of what `cmake --install` installs.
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
set(CPACK_STRIP_FILES ON)
include(CPack)
