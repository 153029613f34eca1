# join_sources(VARIABLE FILE_NAME) replaces a list of C++ or CUDA sources by one file that includes
# them all, if TROUPE_JOIN_SOURCES is set. Their headers take longer to compile than they do.
function(join_sources variable name)
  if(TROUPE_JOIN_SOURCES)
    list(TRANSFORM ${variable} REPLACE "(.+)" "#include \"\\1\"\n" OUTPUT_VARIABLE lines)
    list(JOIN lines "" text)
    file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/${name} CONTENT "${text}" @ONLY)
    set(${variable} ${CMAKE_CURRENT_BINARY_DIR}/${name} PARENT_SCOPE)
  endif()
endfunction()
